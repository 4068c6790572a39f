// An echo server on a pool: `echo ADDRESS`. It shuts down gracefully at Ctrl-C or SIGTERM.

#define _POSIX_C_SOURCE 200809L

#include <punctual.h>
#include <signal.h>
#include <stdio.h>

static size_t on_data(void *session, pn_loop *loop, pn_conn conn, const uint8_t *data, size_t len) {
    (void)session;
    pn_conn_send(loop, conn, data, len);
    // A peer that does not read is not read from either.
    if (pn_conn_is_backed_up(loop, conn)) pn_conn_pause_reading(loop, conn);
    return len;
}

static void on_drain(void *session, pn_loop *loop, pn_conn conn) {
    (void)session;
    pn_conn_resume_reading(loop, conn);
}

int main(int argc, char **argv) {
    // The pool's threads inherit this mask, so the signals wait for `sigwait`.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, NULL);

    const char *listen_at = argc > 1 ? argv[1] : "127.0.0.1:0";
    const pn_session_callbacks echo = {.size = sizeof echo, .on_data = on_data, .on_drain = on_drain};
    pn_pool *pool;
    pn_server *server;
    pn_address address;
    char text[PN_ADDRESS_TEXT_SIZE];
    if (pn_pool_new(0, NULL, NULL, NULL, &pool) < 0 ||
        pn_server_new(pn_pool_loops(pool), pn_pool_size(pool), listen_at, NULL, &echo, NULL, NULL,
                      &server) < 0 ||
        pn_server_get_address(server, &address) < 0 ||
        pn_address_format(&address, text, sizeof text) < 0) {
        fprintf(stderr, "echo: %s\n", pn_error_message());
        return 1;
    }
    printf("listening on %s\n", text);
    fflush(stdout);

    int received;
    sigwait(&signals, &received);
    pn_server_shutdown(server, 5000000000);
    pn_server_free(server);
    pn_pool_free(pool);
    return 0;
}
