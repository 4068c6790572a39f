// A nested loop that libuv drives.

#define _GNU_SOURCE

#include <uv.h>

#include "check.h"

static pn_loop *loop;
static int ticks, posts;
static uv_thread_t poster;

static void on_post(void *user) {
    (void)user;
    posts++;
    pn_loop_stop(loop);
}

static void post_from_afar(void *user) { CHECK(pn_post(loop, on_post, user, NULL) == 0); }

static void on_tick(void *user, const pn_tick *tick) {
    CHECK(pn_now() >= tick->due);
    CHECK_FAILS(pn_loop_turn(loop), EDEADLK, "its own callback");
    if (++ticks == 20) {
        CHECK(pn_cancel(loop, tick->timer) && uv_thread_create(&poster, post_from_afar, user) == 0);
    }
}

// What is armed from one of libuv's callbacks must wake it too.
static void arm(uv_timer_t *timer) {
    CHECK(pn_run_every(loop, MS / 4, NULL, on_tick, NULL, NULL));
    uv_close((uv_handle_t *)timer, NULL);
}

static void on_readable(uv_poll_t *poll, int status, int events) {
    CHECK(status == 0 && events == UV_READABLE);
    const int result = pn_loop_turn(loop);
    CHECK(result >= 0);
    if (result == 1) uv_close((uv_handle_t *)poll, NULL);
}

int main(void) {
    const pn_loop_options options = {.size = sizeof options, .flags = PN_NESTED};
    CHECK(pn_loop_new_with(&options, NULL, NULL, &loop) == 0);
    CHECK_FAILS(pn_loop_run(loop), EINVAL, "its host");
    CHECK(pn_run_after(loop, PATIENCE, time_out, NULL, NULL));

    uv_loop_t host;
    uv_poll_t poll;
    uv_timer_t timer;
    CHECK(uv_loop_init(&host) == 0 && uv_poll_init(&host, &poll, pn_loop_fd(loop)) == 0);
    CHECK(uv_poll_start(&poll, UV_READABLE, on_readable) == 0);
    CHECK(uv_timer_init(&host, &timer) == 0 && uv_timer_start(&timer, arm, 5, 0) == 0);
    CHECK(uv_run(&host, UV_RUN_DEFAULT) == 0 && uv_loop_close(&host) == 0);

    CHECK(ticks == 20 && posts == 1 && uv_thread_join(&poster) == 0);
    pn_loop_free(loop);
    return 0;
}
