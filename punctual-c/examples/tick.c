// Ticks 1,000 times a second for half a second, and says how late the ticks were.

#include <punctual.h>
#include <stdio.h>

struct ticker {
    pn_loop *loop;
    int left;
};

static void on_tick(void *user, const pn_tick *tick) {
    struct ticker *ticker = user;
    if (--ticker->left == 0) {
        pn_cancel(ticker->loop, tick->timer);
        pn_loop_stop(ticker->loop);
    }
}

int main(void) {
    struct ticker ticker = {.left = 500};
    pn_loop_stats stats = {.size = sizeof stats};
    if (pn_loop_new(&ticker.loop) < 0 ||
        !pn_run_every(ticker.loop, 1000000, NULL, on_tick, &ticker, NULL) ||
        pn_loop_run(ticker.loop) < 0 || pn_loop_get_stats(ticker.loop, &stats) < 0) {
        fprintf(stderr, "tick: %s\n", pn_error_message());
        return 1;
    }
    printf("%d ticks, late by %.2f us at the median\n", (int)stats.firings,
           (double)stats.lateness_p50 / 1000);
    pn_loop_free(ticker.loop);
    return 0;
}
