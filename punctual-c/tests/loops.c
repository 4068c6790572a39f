// Loops, pools, posts, watches, reports, and the calls that are refused.

#define _POSIX_C_SOURCE 200809L

#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

static void on_another_thread(void *(*f)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, f, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void null_pointers_are_refused(void) {
    pn_loop *loop = new_loop();
    CHECK_FAILS(pn_loop_new(NULL), EINVAL, "`out` is null");
    CHECK_FAILS(pn_loop_run(NULL), EINVAL, "`loop` is null");
    CHECK_FAILS(pn_post(loop, NULL, NULL, NULL), EINVAL, "`f` is null");
    CHECK_FAILS(pn_loop_get_stats(loop, NULL), EINVAL, "`out` is null");
    CHECK_FAILS(pn_conn_send(loop, 1, NULL, 1), EINVAL, "`data` is null");
    CHECK_FAILS(pn_address_parse(NULL, NULL), EINVAL, "`text` is null");
    CHECK_FAILS(pn_server_wait(NULL), EINVAL, "`server` is null");
    CHECK(!pn_cancel(NULL, 1) && !pn_pool_size(NULL) && !pn_pool_pick(NULL) && !pn_pool_loops(NULL));
    CHECK(!pn_udp_open(loop, NULL, NULL, NULL, NULL, NULL) && !pn_loop_is_current(NULL));
    CHECK(!pn_client_open(loop, "127.0.0.1:0", NULL, NULL, NULL, NULL));
    CHECK_ERROR(EINVAL, "`callbacks` is null");
    pn_loop_stop(NULL);
    pn_loop_free(NULL);
    pn_loop_ref(NULL);
    pn_loop_unref(NULL);
    pn_pool_free(NULL);
    pn_server_free(NULL);
    pn_fail(NULL, NULL);
    pn_loop_free(loop);
}

static void *misuse_from_afar(void *user) {
    struct counts *pending = user, refused = {0};
    CHECK(!pn_loop_is_current(pending->loop) && pn_error_code() == 0);
    CHECK(!pn_run_after(pending->loop, 0, count_call, &refused, count_release) && refused.releases == 1);
    CHECK_ERROR(EPERM, "not the loop's thread");
    CHECK(!pn_cancel(pending->loop, pending->id));
    CHECK_FAILS(pn_loop_run(pending->loop), EPERM, "not the loop's thread");
    pn_loop_free(pending->loop);
    pn_loop_stop(pending->loop);
    return NULL;
}

static void calls_from_another_thread_are_refused(void) {
    struct counts pending = {.loop = new_loop()};
    pending.id = pn_run_after(pending.loop, PN_NEVER, count_call, &pending, count_release);
    on_another_thread(misuse_from_afar, &pending);
    run(pending.loop);
    CHECK(pending.releases == 0 && pn_cancel(pending.loop, pending.id));
    pn_loop_free(pending.loop);
}

static void misuse_from_inside(void *user) {
    struct counts *counts = user;
    CHECK_FAILS(pn_loop_run(counts->loop), EDEADLK, "its own callback");
    pn_loop_free(counts->loop);
    CHECK_ERROR(EDEADLK, "its own callback");
    counts->calls++;
    pn_run_after(counts->loop, 0, stop, counts->loop, NULL);
}

static void a_loop_cannot_be_run_or_freed_from_its_own_callback(void) {
    struct counts counts = {.loop = new_loop()};
    CHECK(pn_run_after(counts.loop, 0, misuse_from_inside, &counts, NULL));
    run(counts.loop);
    // This one runs while the loop is being freed.
    CHECK(pn_post(counts.loop, misuse_from_inside, &counts, NULL) == 0);
    pn_loop_free(counts.loop);
    CHECK(counts.calls == 2);
}

struct poster {
    pn_loop *loop;
    atomic_int accepted, calls, releases;
};

static void count_post(void *user) { ((struct poster *)user)->calls++; }
static void release_post(void *user) { ((struct poster *)user)->releases++; }

static void *post_until_refused(void *user) {
    struct poster *poster = user;
    while (pn_post(poster->loop, count_post, poster, release_post) == 0) poster->accepted++;
    CHECK_ERROR(ECANCELED, "has ended");
    pn_loop_unref(poster->loop);
    return NULL;
}

static void a_post_runs_or_is_refused_even_while_its_loop_is_freed(void) {
    struct poster poster = {.loop = new_loop()};
    pthread_t thread;
    pn_loop_ref(poster.loop);
    CHECK(pthread_create(&thread, NULL, post_until_refused, &poster) == 0);
    RUN_UNTIL(poster.loop, poster.calls > 1000);
    pn_loop_free(poster.loop);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(poster.calls == poster.accepted && poster.releases == poster.accepted + 1);
}

static void a_loop_that_is_still_referred_to_refuses_calls_after_it_is_freed(void) {
    pn_loop *loop = new_loop();
    pn_loop_ref(loop);
    pn_loop_free(loop);
    pn_loop_free(loop);
    CHECK_FAILS(pn_loop_run(loop), ECANCELED, "has ended");
    CHECK(!pn_run_after(loop, 0, stop, loop, NULL) && !pn_loop_is_current(loop));
    pn_loop_unref(loop);
}

struct visitor {
    pn_pool *pool;
    pn_loop *home, *loop;
    int releases;
};

static void come_home(void *user) { pn_loop_stop(((struct visitor *)user)->home); }
static void release_visitor(void *user) { ((struct visitor *)user)->releases++; }

static void visit(void *user) {
    struct visitor *visitor = user;
    CHECK(pn_loop_is_current(visitor->loop));
    pn_pool_free(visitor->pool);
    CHECK_ERROR(EDEADLK, "its own callback");
    CHECK(pn_run_after(visitor->loop, PN_NEVER, come_home, visitor, release_visitor));
    CHECK(pn_run_after(visitor->loop, MS, come_home, visitor, NULL));
}

static void a_pools_loops_are_reached_by_posting(void) {
    struct visitor visitor = {.home = new_loop()};
    struct counts options_user = {0};
    CHECK(pn_pool_new(3, NULL, &options_user, count_release, &visitor.pool) == 0);
    CHECK(pn_pool_size(visitor.pool) == 3);
    visitor.loop = pn_pool_pick(visitor.pool);
    CHECK(!pn_run_after(visitor.loop, 0, come_home, &visitor, NULL));
    CHECK_FAILS(pn_loop_run(visitor.loop), EINVAL, "a pool runs");
    CHECK(pn_post(visitor.loop, visit, &visitor, NULL) == 0);
    run(visitor.home);
    CHECK(options_user.releases == 0);
    pn_pool_free(visitor.pool);
    CHECK(visitor.releases == 1 && options_user.releases == 1);
    pn_loop_free(visitor.home);
}

static void read_a_byte(void *user, pn_watch watch, int fd, uint32_t events) {
    char byte;
    CHECK(watch == ((struct counts *)user)->id && events & PN_READ);
    if (read(fd, &byte, 1) == 1) count_call(user);
}

static void an_old_watch_of_a_reused_number_does_not_disturb_the_new_one(void) {
    pn_loop *loop = new_loop();
    struct counts old = {0}, new = {0};
    int first[2], second[2];
    CHECK(pipe(first) == 0 && pipe(second) == 0);
    old.id = pn_watch_open(loop, first[0], PN_READ, read_a_byte, &old, count_release);
    CHECK(old.id && dup2(second[0], first[0]) == first[0]);
    new.id = pn_watch_open(loop, first[0], PN_READ, read_a_byte, &new, count_release);
    CHECK(new.id && pn_watch_modify(loop, old.id, 0) == 0 && pn_watch_close(loop, old.id));
    CHECK(old.releases == 1 && !pn_watch_close(loop, old.id));

    CHECK(write(second[1], "!", 1) == 1);
    RUN_UNTIL(loop, new.calls == 1);
    // The old pipe has no reader left.
    struct pollfd writer = {.fd = first[1]};
    CHECK(poll(&writer, 1, 0) == 1 && old.calls == 0);
    pn_loop_free(loop);
    CHECK(new.releases == 1);
    for (int end = 0; end < 2; end++) CHECK(close(first[end]) == 0 && close(second[end]) == 0);
}

static void a_watch_can_be_paused_or_fire_once(void) {
    pn_loop *loop = new_loop();
    struct counts counts = {0}, refused = {0};
    int ends[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 && write(ends[1], "abc", 3) == 3);
    counts.id = pn_watch_open(loop, ends[0], 0, read_a_byte, &counts, NULL);
    for (int round = 0; round < 3; round++) {
        run_for(loop, 2 * MS);
        CHECK(counts.calls == round && pn_watch_modify(loop, counts.id, PN_READ | PN_ONESHOT) == 0);
        RUN_UNTIL(loop, counts.calls > round);
    }
    CHECK(!pn_watch_open(loop, -1, PN_READ, read_a_byte, &refused, count_release) && refused.releases == 1);
    CHECK_ERROR(EBADF, "cannot watch descriptor -1");
    pn_loop_free(loop);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

struct log {
    pn_loop *loop;
    char last[512];
    uint32_t level;
    int releases;
};

static void note_line(void *user, uint32_t level, const char *message) {
    struct log *log = user;
    snprintf(log->last, sizeof log->last, "%s", message);
    log->level = level;
    if (strstr(message, "on purpose")) {
        CHECK(!pn_run_after(log->loop, 0, stop, log->loop, NULL));
        CHECK_ERROR(EBUSY, "from the log");
    }
}

static void release_log(void *user) { ((struct log *)user)->releases++; }

static void fail_on_purpose(void *user, const pn_tick *tick) {
    (void)tick;
    count_call(user);
    pn_fail(((struct counts *)user)->loop, "this fails on purpose");
}

static void a_callback_that_fails_is_logged_and_ended_and_the_loop_goes_on(void) {
    struct log log = {.loop = new_loop()};
    struct counts counts = {.loop = log.loop};
    pn_set_log(note_line, &log, release_log);
    counts.id = pn_run_every(log.loop, MS, NULL, fail_on_purpose, &counts, count_release);
    run_for(log.loop, 5 * MS);
    CHECK(counts.calls == 1 && counts.releases == 1 && !pn_cancel(log.loop, counts.id));
    CHECK(log.level == PN_ERROR && strstr(log.last, "this fails on purpose"));
    pn_loop_stats stats = {.size = sizeof stats};
    CHECK(pn_loop_get_stats(log.loop, &stats) == 0 && stats.failures == 1 && stats.timers == 0);

    pn_loop_free(NULL);
    CHECK(strcmp(log.last, "a call was refused: `loop` is null") == 0);
    pn_set_log(NULL, NULL, NULL);
    CHECK(log.releases == 1);
    pn_loop_free(log.loop);
}

static void hog(void *user) {
    (void)user;
    poll(NULL, 0, 20);
}

static void on_late(void *user, const pn_late_timer *late) {
    CHECK(late->lateness > 5 * MS && late->due < pn_now() && *late->cause && *late->message);
    count_call(user);
    CHECK(pn_run_after(late->loop, 0, stop, late->loop, NULL));
}

static void a_late_timer_is_reported_on_its_loop(void) {
    struct counts reports = {0}, timer = {0};
    const pn_loop_options options = {.size = sizeof options, .late_after = 5 * MS, .on_late = on_late};
    pn_loop *loop;
    CHECK(pn_loop_new_with(&options, &reports, count_release, &loop) == 0);
    CHECK(pn_run_after(loop, 0, hog, NULL, NULL) && pn_run_after(loop, MS, count_call, &timer, NULL));
    run(loop);
    pn_loop_free(loop);
    CHECK(reports.calls >= 1 && reports.releases == 1);
}

static void a_loops_options_are_checked(void) {
    struct counts counts = {0};
    pn_loop *loop = (pn_loop *)&counts;
    pn_loop_options options = {.size = sizeof options, .flags = PN_PINNED};
    CHECK_FAILS(pn_loop_new_with(&options, &counts, count_release, &loop), EINVAL, "`flags`");
    CHECK(loop == NULL && counts.releases == 1);
    options = (pn_loop_options){.size = sizeof options, .flags = PN_NO_SPINNING, .precision = PN_EXACT};
    CHECK(pn_loop_new_with(&options, NULL, NULL, &loop) == 0);
    CHECK_FAILS(pn_loop_fd(loop), EINVAL, "PN_NESTED");
    pn_loop_free(loop);
}

int main(void) {
    RUN(null_pointers_are_refused);
    RUN(calls_from_another_thread_are_refused);
    RUN(a_loop_cannot_be_run_or_freed_from_its_own_callback);
    RUN(a_post_runs_or_is_refused_even_while_its_loop_is_freed);
    RUN(a_loop_that_is_still_referred_to_refuses_calls_after_it_is_freed);
    RUN(a_pools_loops_are_reached_by_posting);
    RUN(an_old_watch_of_a_reused_number_does_not_disturb_the_new_one);
    RUN(a_watch_can_be_paused_or_fire_once);
    RUN(a_callback_that_fails_is_logged_and_ended_and_the_loop_goes_on);
    RUN(a_late_timer_is_reported_on_its_loop);
    RUN(a_loops_options_are_checked);
    return 0;
}
