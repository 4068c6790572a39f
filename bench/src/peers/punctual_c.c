/* punctual through its C interface: the table of functions, a plain way to timers, and an echo server. */

#include <punctual.h>
#include <stdlib.h>

#include "library.h"

struct timer {
    pn_loop *loop;
    struct callback *callback;
    pn_timer id;
};

static void *new_loop(void) {
    pn_loop *loop;
    return pn_loop_new(&loop) == 0 ? loop : NULL;
}
static void run(void *loop) { pn_loop_run(loop); }
static void stop(void *loop) { pn_loop_stop(loop); }
static void turn(void *loop) { stop(loop), run(loop); }
static void ready(void *callback, pn_watch watch, int fd, uint32_t events) {
    (void)watch, (void)fd, (void)events;
    call(callback);
}
static void watch(void *loop, int fd, struct callback *callback) {
    pn_watch_open(loop, fd, PN_READ, ready, callback, NULL);
}
static void *new_timer(void *loop, struct callback *callback) {
    struct timer *timer = malloc(sizeof *timer);
    *timer = (struct timer){loop, callback, 0};
    return timer;
}
static void start_timer(void *pointer, uint64_t nanos) {
    struct timer *timer = pointer;
    timer->id = pn_run_after(timer->loop, nanos, call, timer->callback, NULL);
}
static void cancel_timer(void *pointer) {
    struct timer *timer = pointer;
    pn_cancel(timer->loop, timer->id);
    free(timer);
}

const struct library PUNCTUAL_C = {new_loop, run, turn, stop, watch, new_timer, start_timer, cancel_timer};

/* A program keeps only a timer's id, and allocates nothing for it. It has a `release`, as any in C++ does. */
static void nothing(void *user) { (void)user; }
pn_timer punctual_c_arm(pn_loop *loop, uint64_t nanos) { return pn_run_after(loop, nanos, nothing, NULL, nothing); }
bool punctual_c_postpone(pn_loop *loop, pn_timer timer, uint64_t nanos) {
    return pn_reschedule(loop, timer, pn_now() + nanos);
}
bool punctual_c_cancel(pn_loop *loop, pn_timer timer) { return pn_cancel(loop, timer); }

static size_t echo(void *session, pn_loop *loop, pn_conn conn, const uint8_t *data, size_t len) {
    (void)session;
    pn_conn_send(loop, conn, data, len);
    return len;
}

/* Returns the server's port, or 0. The server is never freed. */
uint16_t punctual_c_echo(pn_loop *loop) {
    const pn_session_callbacks callbacks = {.size = sizeof callbacks, .on_data = echo};
    pn_server *server;
    pn_address address = {0};
    pn_server_new(&loop, 1, "127.0.0.1:0", NULL, &callbacks, NULL, NULL, &server);
    pn_server_get_address(server, &address);
    return address.port;
}
