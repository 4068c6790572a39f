// Timers, their ids, and when `release` is called.

#define _POSIX_C_SOURCE 200809L

#include <time.h>

#include "check.h"

static void count_tick(void *user, const pn_tick *tick) {
    CHECK(tick->timer == ((struct counts *)user)->id && pn_now() >= tick->due);
    count_call(user);
}

static void release_is_called_once_whatever_becomes_of_a_timer(void) {
    pn_loop *loop = new_loop();
    struct counts ran = {0}, cancelled = {0}, pending = {0}, refused = {0};
    ran.id = pn_run_after(loop, 0, count_call, &ran, count_release);
    cancelled.id = pn_run_after(loop, 0, count_call, &cancelled, count_release);
    CHECK(pn_run_after(loop, PN_NEVER, count_call, &pending, count_release));
    CHECK(pn_cancel(loop, cancelled.id) && cancelled.releases == 1);
    CHECK(!pn_run_after(loop, 0, NULL, &refused, count_release));
    CHECK_ERROR(EINVAL, "`f` is null");
    CHECK(!pn_run_after(NULL, 0, count_call, &refused, count_release));
    CHECK(refused.releases == 2);

    run_for(loop, MS);
    CHECK(!pn_cancel(loop, ran.id) && !pn_cancel(loop, cancelled.id) && pending.releases == 0);
    pn_loop_free(loop);
    CHECK(ran.calls == 1 && cancelled.calls + pending.calls + refused.calls == 0);
    CHECK(ran.releases == 1 && cancelled.releases == 1 && pending.releases == 1);
}

static void an_id_that_is_stale_or_foreign_reaches_nothing(void) {
    pn_loop *loop = new_loop(), *other = new_loop();
    struct counts counts = {0};
    const pn_timer stale = pn_run_after(loop, 0, count_call, &counts, NULL);
    CHECK(pn_cancel(loop, stale));
    const pn_timer live = pn_run_after(loop, 0, count_call, &counts, NULL);
    const pn_timer foreign = pn_run_after(other, 0, count_call, &counts, NULL);

    const uint64_t wrong[] = {0, 1, stale, foreign, live + 1, UINT64_MAX};
    for (size_t index = 0; index < sizeof wrong / sizeof *wrong; index++) {
        CHECK(!pn_cancel(loop, wrong[index]) && !pn_reschedule(loop, wrong[index], PN_NEVER));
        CHECK_ERROR(ENOENT, "stale");
    }
    CHECK(!pn_watch_close(loop, live) && !pn_udp_close(loop, live) && !pn_pacer_close(loop, live));
    CHECK(!pn_client_close(loop, live) && pn_conn_close(loop, live) == -ENOENT);
    run_for(loop, MS);
    CHECK(counts.calls == 1);
    pn_loop_free(loop);
    pn_loop_free(other);
}

static void cancel_self_at_the_third_tick(void *user, const pn_tick *tick) {
    struct counts *counts = user;
    count_tick(user, tick);
    if (counts->calls == 3) {
        CHECK(pn_cancel(counts->loop, tick->timer) && !pn_cancel(counts->loop, tick->timer));
        CHECK(counts->releases == 0);
    }
}

static void a_timer_that_cancels_itself_is_released_when_it_returns(void) {
    struct counts counts = {.loop = new_loop()};
    counts.id = pn_run_every(counts.loop, MS / 10, NULL, cancel_self_at_the_third_tick, &counts, count_release);
    RUN_UNTIL(counts.loop, counts.releases == 1);
    run_for(counts.loop, MS);
    pn_loop_free(counts.loop);
    CHECK(counts.calls == 3 && counts.releases == 1);
}

static void nothing(void *user) { (void)user; }

static void cancel_other(void *user) {
    struct counts *other = user;
    other->calls += pn_cancel(other->loop, other->id);
}

static void release_can_call_the_loop_until_that_has_ended(void) {
    pn_loop *loop = new_loop();
    struct counts others[3];
    for (int index = 0; index < 3; index++) {
        others[index] = (struct counts){.loop = loop};
        others[index].id = pn_run_after(loop, PN_NEVER, nothing, &others[index], count_release);
    }
    CHECK(pn_cancel(loop, pn_run_after(loop, 0, nothing, &others[0], cancel_other)));
    CHECK(pn_run_after(loop, 0, nothing, &others[1], cancel_other));
    CHECK(pn_run_after(loop, PN_NEVER, nothing, &others[2], cancel_other));
    run_for(loop, MS);
    pn_loop_free(loop);
    CHECK(others[0].calls == 1 && others[1].calls == 1 && others[2].calls == 0);
    CHECK(others[0].releases == 1 && others[1].releases == 1 && others[2].releases == 1);
}

static void note_time(void *user) { *(uint64_t *)user = pn_now(); }

static uint64_t date(void) {
    struct timespec now;
    CHECK(clock_gettime(CLOCK_REALTIME, &now) == 0);
    return (uint64_t)now.tv_sec * 1000 * MS + (uint64_t)now.tv_nsec;
}

static void no_kind_of_timer_is_early(void) {
    pn_loop *loop = new_loop();
    const pn_timer_options kinds[] = {
        {.size = sizeof *kinds},
        {.size = sizeof *kinds, .precision = PN_EXACT, .warm_up = nothing},
        {.size = sizeof *kinds, .precision = PN_WITHIN, .slack = MS},
        {.size = sizeof *kinds, .flags = PN_TIMEOUT},
        {.size = sizeof *kinds, .flags = PN_SYSTEM_TIME},
    };
    for (int round = 0; round < 100; round++) {
        const pn_timer_options *kind = &kinds[round % 5];
        const bool is_date = kind->flags == PN_SYSTEM_TIME;
        uint64_t due = pn_now() + MS / 2, fired = 0;
        CHECK(pn_run_at(loop, is_date ? date() + MS / 2 : due, kind, note_time, &fired, NULL));
        RUN_UNTIL(loop, fired != 0);
        // The two clocks can run at slightly different rates.
        CHECK(fired >= due - (is_date ? MS / 100 : 0));
    }
    pn_loop_free(loop);
}

struct schedule {
    uint64_t start, next;
};

static void check_due(void *user, const pn_tick *tick) {
    struct schedule *schedule = user;
    const uint64_t due = schedule->start + schedule->next++ * MS / 3;
    CHECK(tick->missed == 0 && tick->due >= due && tick->due <= due + 1);
}

static void a_periodic_timer_keeps_to_its_grid_after_a_stall(void) {
    pn_loop *loop = new_loop();
    struct schedule schedule = {.start = pn_now() - 5 * MS};
    const pn_timer_options options = {
        .size = sizeof options, .ticks = 3, .start = schedule.start, .on_missed = PN_BURST};
    CHECK(pn_run_every(loop, MS, &options, check_due, &schedule, NULL));
    RUN_UNTIL(loop, schedule.next > 30);
    pn_loop_free(loop);
}

static void a_reusable_timer_fires_once_for_each_rescheduling(void) {
    pn_loop *loop = new_loop();
    struct counts counts = {0};
    counts.id = pn_run_every(loop, PN_NEVER, NULL, count_tick, &counts, count_release);
    for (int round = 1; round <= 3; round++) {
        CHECK(pn_reschedule(loop, counts.id, pn_now()));
        run_for(loop, 2 * MS);
        CHECK(counts.calls == round);
    }
    CHECK(pn_reschedule(loop, counts.id, pn_now()) && pn_reschedule(loop, counts.id, PN_NEVER));
    run_for(loop, 2 * MS);
    CHECK(counts.calls == 3 && pn_cancel(loop, counts.id) && counts.releases == 1);
    pn_loop_free(loop);
}

static void many_timers_are_each_released_once(void) {
    enum { COUNT = 5000 };
    static struct counts counts[COUNT];
    pn_loop *loop = new_loop();
    for (int index = 0; index < COUNT; index++) {
        counts[index].id = pn_run_after(loop, index % 3 ? 0 : PN_NEVER, count_call, &counts[index], count_release);
        if (index % 7 == 6) CHECK(pn_cancel(loop, counts[index - 3].id));
    }
    run_for(loop, MS);
    pn_loop_free(loop);
    for (int index = 0; index < COUNT; index++) {
        const bool is_cancelled = index % 7 == 3 && index + 3 < COUNT;
        CHECK(counts[index].releases == 1 && counts[index].calls == (index % 3 && !is_cancelled));
    }
}

static void options_are_checked(void) {
    pn_loop *loop = new_loop();
    const struct {
        pn_timer_options options;
        const char *message;
    } cases[] = {
        {{.precision = PN_EXACT}, "must be sizeof(pn_timer_options)"},
        {{.size = sizeof(pn_timer_options), .flags = PN_EXACT}, "`flags` cannot be"},
        {{.size = sizeof(pn_timer_options), .precision = PN_BURST}, "`precision` cannot be"},
        {{.size = sizeof(pn_timer_options), .slack = 1}, "only for PN_WITHIN"},
        {{.size = sizeof(pn_timer_options), .ticks = 2}, "for periodic timers"},
    };
    for (size_t index = 0; index < sizeof cases / sizeof *cases; index++) {
        struct counts counts = {0};
        CHECK(!pn_run_at(loop, 0, &cases[index].options, count_call, &counts, count_release));
        CHECK_ERROR(EINVAL, cases[index].message);
        CHECK(counts.releases == 1);
    }
    pn_loop_free(loop);
}

static void structs_from_a_later_header_work_unless_they_ask_for_more(void) {
    pn_loop *loop = new_loop();
    struct {
        pn_timer_options known;
        uint64_t added;
    } later = {.known = {.size = sizeof later}};
    CHECK(pn_run_at(loop, PN_NEVER, &later.known, nothing, NULL, NULL));
    later.added = 1;
    CHECK(!pn_run_at(loop, 0, &later.known, nothing, NULL, NULL));
    CHECK_ERROR(E2BIG, "this version does not have");

    struct {
        pn_loop_stats known;
        uint64_t added;
    } stats = {.known = {.size = sizeof stats}, .added = 7};
    CHECK(pn_loop_get_stats(loop, &stats.known) == 0);
    CHECK(stats.known.size == sizeof stats && stats.known.timers == 1 && stats.added == 0);
    CHECK(pn_version() == PN_VERSION);
    pn_loop_free(loop);
}

int main(void) {
    RUN(release_is_called_once_whatever_becomes_of_a_timer);
    RUN(an_id_that_is_stale_or_foreign_reaches_nothing);
    RUN(a_timer_that_cancels_itself_is_released_when_it_returns);
    RUN(release_can_call_the_loop_until_that_has_ended);
    RUN(no_kind_of_timer_is_early);
    RUN(a_periodic_timer_keeps_to_its_grid_after_a_stall);
    RUN(a_reusable_timer_fires_once_for_each_rescheduling);
    RUN(many_timers_are_each_released_once);
    RUN(options_are_checked);
    RUN(structs_from_a_later_header_work_unless_they_ask_for_more);
    return 0;
}
