/* libuv and libevent behind one table of functions. */

#include <event2/event.h>
#include <stdint.h>
#include <stdlib.h>
#include <uv.h>

#include "library.h"

static void *libuv_new_loop(void) {
    uv_loop_t *loop = malloc(sizeof *loop);
    return loop && uv_loop_init(loop) == 0 ? loop : NULL;
}
static void libuv_run(void *loop) { uv_run(loop, UV_RUN_DEFAULT); }
static void libuv_turn(void *loop) { uv_run(loop, UV_RUN_NOWAIT); }
static void libuv_stop(void *loop) { uv_stop(loop); }
static void libuv_ready(uv_poll_t *poll, int status, int events) {
    (void)status, (void)events;
    call(poll->data);
}
static void libuv_watch(void *loop, int fd, struct callback *callback) {
    uv_poll_t *poll = malloc(sizeof *poll);
    uv_poll_init(loop, poll, fd);
    poll->data = callback;
    uv_poll_start(poll, UV_READABLE, libuv_ready);
}
static void *libuv_new_timer(void *loop, struct callback *callback) {
    uv_timer_t *timer = malloc(sizeof *timer);
    uv_timer_init(loop, timer);
    timer->data = callback;
    return timer;
}
static void libuv_due(uv_timer_t *timer) { call(timer->data); }
static void libuv_start_timer(void *timer, uint64_t nanos) {
    uv_timer_start(timer, libuv_due, (nanos + 999999) / 1000000, 0);
}
static void libuv_closed(uv_handle_t *handle) { free(handle); }
static void libuv_cancel_timer(void *timer) { uv_close(timer, libuv_closed); }

const struct library LIBUV = {
    libuv_new_loop, libuv_run,       libuv_turn,        libuv_stop,
    libuv_watch,    libuv_new_timer, libuv_start_timer, libuv_cancel_timer,
};

static void *libevent_new_loop(void) {
    struct event_config *config = event_config_new();
    event_config_set_flag(config, EVENT_BASE_FLAG_PRECISE_TIMER | EVENT_BASE_FLAG_NO_CACHE_TIME);
    return event_base_new_with_config(config);
}
static void libevent_run(void *loop) { event_base_dispatch(loop); }
static void libevent_turn(void *loop) { event_base_loop(loop, EVLOOP_NONBLOCK); }
static void libevent_stop(void *loop) { event_base_loopbreak(loop); }
static void libevent_ready(int fd, short events, void *data) {
    (void)fd, (void)events;
    call(data);
}
static void libevent_watch(void *loop, int fd, struct callback *callback) {
    event_add(event_new(loop, fd, EV_READ | EV_PERSIST, libevent_ready, callback), NULL);
}
static void *libevent_new_timer(void *loop, struct callback *callback) {
    return evtimer_new(loop, libevent_ready, callback);
}
static void libevent_start_timer(void *timer, uint64_t nanos) {
    uint64_t micros = (nanos + 999) / 1000;
    evtimer_add(timer, (&(struct timeval){micros / 1000000, micros % 1000000}));
}
static void libevent_cancel_timer(void *timer) { event_free(timer); }

const struct library LIBEVENT = {
    libevent_new_loop, libevent_run,       libevent_turn,        libevent_stop,
    libevent_watch,    libevent_new_timer, libevent_start_timer, libevent_cancel_timer,
};
