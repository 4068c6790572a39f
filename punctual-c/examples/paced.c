// Queues a burst of 200 datagrams, and has a pacer send them evenly at 10 Mbit/s: `paced [ADDRESS]`.
// With no address, it sends them to its own socket.

#include <punctual.h>
#include <stdio.h>

struct sender {
    pn_loop *loop;
    pn_udp udp;
    pn_address to;
};

static void send_packet(void *user, const uint8_t *data, size_t len) {
    struct sender *sender = user;
    pn_udp_send(sender->loop, sender->udp, data, len, &sender->to);
}

static void on_empty(void *user) {
    struct sender *sender = user;
    pn_loop_stop(sender->loop);
}

static int fail(void) {
    fprintf(stderr, "paced: %s\n", pn_error_message());
    return 1;
}

int main(int argc, char **argv) {
    struct sender sender;
    if (pn_loop_new(&sender.loop) < 0) return fail();
    sender.udp = pn_udp_open(sender.loop, argc > 1 ? "0.0.0.0:0" : "127.0.0.1:0", NULL, NULL, NULL, NULL);
    if (!sender.udp) return fail();
    const int status = argc > 1 ? pn_address_parse(argv[1], &sender.to)
                                : pn_udp_get_address(sender.loop, sender.udp, &sender.to);
    if (status < 0) return fail();

    const pn_pacer_options options = {.size = sizeof options, .on_empty = on_empty};
    const pn_pacer pacer = pn_pacer_open(sender.loop, 10000000, &options, send_packet, &sender, NULL);
    if (!pacer) return fail();
    const uint64_t start = pn_now();
    for (int index = 0; index < 200; index++) {
        const uint8_t packet[1250] = {(uint8_t)index};
        if (pn_pacer_send(sender.loop, pacer, packet, sizeof packet) < 0) return fail();
    }
    if (pn_loop_run(sender.loop) < 0) return fail();

    printf("200 packets in %d ms\n", (int)((pn_now() - start) / 1000000));
    pn_loop_free(sender.loop);
    return 0;
}
