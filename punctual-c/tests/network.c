// TCP, TLS, UDP and the pacer. The folder has root.pem, and server.pem and server.key for localhost.

#define _POSIX_C_SOURCE 200809L

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include "check.h"

enum { TOTAL = 8 << 20, PIECE = 64 << 10 };

// One end of a connection.
struct end {
    pn_loop *loop;
    pn_conn conn;
    size_t sent, received;
    int opens, drains, closes, code, releases;
    char message[256];
};

static const char *text_of(pn_server *server, const char *host) {
    static char text[PN_ADDRESS_TEXT_SIZE];
    pn_address address;
    CHECK(pn_server_get_address(server, &address) == 0);
    snprintf(text, sizeof text, "%s:%d", host, address.port);
    return text;
}

static void note_open(void *session, pn_loop *loop, pn_conn conn) {
    struct end *end = session;
    pn_address peer;
    CHECK(pn_conn_get_peer(loop, conn, &peer) == 0 && peer.version == 4 && peer.ip[0] == 127);
    end->conn = conn;
    end->opens++;
}

static void note_close(void *session, pn_loop *loop, const pn_close *why) {
    struct end *end = session;
    CHECK(pn_conn_send(loop, why->conn, "!", 1) == -ENOENT && end->releases == 0);
    snprintf(end->message, sizeof end->message, "%s", why->message);
    end->code = why->code;
    end->closes++;
}

static void release_end(void *user) { ((struct end *)user)->releases++; }

static void send_until_backed_up(void *session, pn_loop *loop, pn_conn conn) {
    struct end *end = session;
    static uint8_t piece[PIECE];
    while (end->sent < TOTAL && !pn_conn_is_backed_up(loop, conn)) {
        memset(piece, (int)(end->sent / PIECE), PIECE);
        CHECK(pn_conn_send(loop, conn, piece, PIECE) == 0);
        end->sent += PIECE;
    }
    end->drains++;
    if (end->sent == TOTAL) CHECK(pn_conn_finish_sending(loop, conn) == 0);
}

static size_t check_pieces(void *session, pn_loop *loop, pn_conn conn, const uint8_t *data, size_t len) {
    struct end *end = session;
    (void)loop, (void)conn;
    for (size_t at = 0; at < len; at++) CHECK(data[at] == (uint8_t)(end->received++ / PIECE));
    return len;
}

static size_t echo(void *session, pn_loop *loop, pn_conn conn, const uint8_t *data, size_t len) {
    CHECK(*(int *)session == 42 && pn_conn_send(loop, conn, data, len) == 0);
    if (pn_conn_is_backed_up(loop, conn)) CHECK(pn_conn_pause_reading(loop, conn) == 0);
    return len;
}

static void resume(void *session, pn_loop *loop, pn_conn conn) {
    (void)session;
    CHECK(pn_conn_resume_reading(loop, conn) == 0);
}

static void *make_echo(void *user, pn_loop *loop) {
    (void)user;
    int *session = malloc(sizeof *session);
    CHECK(session && pn_loop_is_current(loop));
    *session = 42;
    return session;
}

static void free_echo(void *session, pn_loop *loop, const pn_close *why) {
    (void)loop, (void)why;
    free(session);
}

static const pn_session_callbacks ECHO = {
    .size = sizeof ECHO, .make = make_echo, .on_data = echo, .on_drain = resume, .on_close = free_echo};
static const pn_session_callbacks PUMP = {.size = sizeof PUMP,
                                          .on_open = send_until_backed_up,
                                          .on_data = check_pieces,
                                          .on_drain = send_until_backed_up,
                                          .on_close = note_close};
static const pn_session_callbacks QUIET = {
    .size = sizeof QUIET, .on_open = note_open, .on_data = check_pieces, .on_close = note_close};

// Sends through an echo server on a pool, and returns how the client fared.
static struct end pump(const pn_tcp_options *server_options, const pn_tcp_options *options) {
    pn_pool *pool;
    pn_server *server;
    struct counts user = {0};
    struct end client = {.loop = new_loop()};
    CHECK(pn_pool_new(2, NULL, NULL, NULL, &pool) == 0);
    CHECK(pn_server_new(pn_pool_loops(pool), 2, "127.0.0.1:0", server_options, &ECHO, &user, count_release, &server) == 0);
    const pn_client id =
        pn_client_open(client.loop, text_of(server, "127.0.0.1"), options, &PUMP, &client, release_end);
    RUN_UNTIL(client.loop, client.closes == 1);

    pn_server_stats stats = {.size = sizeof stats};
    CHECK(pn_server_shutdown(server, PATIENCE) == 0 && pn_server_wait(server) == 0);
    CHECK(pn_server_get_stats(server, &stats) == 0 && stats.accepted == 1 && stats.connections == 0);
    CHECK(stats.bytes_received >= client.received);
    RUN_UNTIL(client.loop, client.releases == 1);
    CHECK(id && !pn_client_close(client.loop, id));
    pn_pool_free(pool);
    pn_server_free(server);
    pn_loop_free(client.loop);
    CHECK(user.releases == 1 && client.releases == 1);
    return client;
}

static void megabytes_go_both_ways_with_backpressure(void) {
    const pn_tcp_options small = {.size = sizeof small, .send_limit = 1 << 20, .high_water = 100000};
    const struct end client = pump(&small, &small);
    CHECK(client.code == 0 && client.received == TOTAL && client.drains > 1);
}

static void tls_is_set_up_from_pem_files(void) {
    const pn_tcp_options server = {
        .size = sizeof server, .tls_certificate_file = "server.pem", .tls_key_file = "server.key"};
    pn_tcp_options options = {.size = sizeof options, .tls_roots_file = "root.pem", .tls_server_name = "localhost"};
    struct end client = pump(&server, &options);
    CHECK(client.code == 0 && client.received == TOTAL);

    options.tls_server_name = "elsewhere.test";
    client = pump(&server, &options);
    CHECK(client.code == -EPROTO && client.sent == 0 && strstr(client.message, "certificate"));
}

static void a_server_that_cannot_start_says_why_and_releases_its_user(void) {
    pn_loop *loop = new_loop();
    pn_server *server, *refused;
    struct counts user = {0};
    pn_tcp_options options = {.size = sizeof options, .tls_certificate_file = "missing.pem"};
    CHECK(pn_server_new(&loop, 1, "127.0.0.1:0", NULL, &ECHO, NULL, NULL, &server) == 0);
    const char *taken = text_of(server, "127.0.0.1");
    CHECK_FAILS(pn_server_new(&loop, 1, taken, NULL, &ECHO, &user, count_release, &refused), EADDRINUSE, taken);
    CHECK_FAILS(pn_server_new(&loop, 1, "127.0.0.1:0", &options, &ECHO, &user, count_release, &refused), ENOENT, "missing.pem");
    options = (pn_tcp_options){.size = sizeof options, .reconnect_first = MS};
    CHECK_FAILS(pn_server_new(&loop, 1, "127.0.0.1:0", &options, &ECHO, &user, count_release, &refused), EINVAL, "for a client");
    CHECK(refused == NULL && user.releases == 3);
    CHECK_FAILS(pn_server_wait(server), EDEADLK, "cannot wait");
    pn_server_free(server);
    pn_loop_free(loop);
}

static size_t count_lines(void *session, pn_loop *loop, pn_conn conn, const uint8_t *data, size_t len) {
    (void)loop, (void)conn;
    CHECK(len == 3 && memcmp(data, "one", 3) == 0);
    ((struct end *)session)->received++;
    return 0;
}

static void a_connection_is_reached_by_its_id_and_its_end_has_a_code(void) {
    pn_loop *loop = new_loop();
    pn_server *server;
    struct end served = {0}, client = {0};
    pn_session_callbacks lines = QUIET;
    lines.on_data = count_lines;
    const pn_tcp_options framed = {.size = sizeof framed, .framing = PN_LINES};
    const pn_tcp_options again = {.size = sizeof again, .reconnect_first = MS};
    CHECK(pn_server_new(&loop, 1, "127.0.0.1:0", &framed, &lines, &served, release_end, &server) == 0);
    const pn_client id = pn_client_open(loop, text_of(server, "127.0.0.1"), &again, &QUIET, &client, release_end);
    RUN_UNTIL(loop, client.opens == 1);
    CHECK(pn_conn_send(loop, client.conn, "one\none\r\non", 11) == 0);
    RUN_UNTIL(loop, served.received == 2);

    const pn_conn first = client.conn;
    CHECK(pn_conn_abort(loop, served.conn) == 0);
    CHECK_FAILS(pn_conn_send(loop, served.conn, "!", 1), EPIPE, "no more");
    RUN_UNTIL(loop, client.opens == 2 && served.opens == 2);
    CHECK(served.code == -ECONNABORTED && client.code == -ECONNRESET);
    CHECK(client.conn != first && pn_conn_close(loop, first) == -ENOENT);

    // Nothing is closed first, and nothing is left.
    pn_loop_free(loop);
    CHECK(id && client.closes == 2 && client.releases == 1 && served.closes == 2 && served.releases == 1);
    CHECK(client.code == -ESHUTDOWN);
    pn_server_free(server);
}

static void sending_to_a_peer_that_has_gone_raises_no_signal(void) {
    pn_loop *loop = new_loop();
    pn_server *server;
    struct end served = {0};
    pn_address address;
    CHECK(pn_server_new(&loop, 1, "127.0.0.1:0", NULL, &QUIET, &served, NULL, &server) == 0);
    CHECK(pn_server_get_address(server, &address) == 0);
    const struct sockaddr_in to = {
        .sin_family = AF_INET, .sin_port = htons(address.port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    const int peer = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(peer, (const struct sockaddr *)&to, sizeof to) == 0);
    RUN_UNTIL(loop, served.opens == 1);
    CHECK(close(peer) == 0);
    // The loop is not running, so only a write finds out.
    while (pn_conn_send(loop, served.conn, "!", 1) == 0) continue;
    pn_server_free(server);
    pn_loop_free(loop);
    CHECK(served.closes == 1 && served.code != 0);
}

struct datagrams {
    pn_loop *loop;
    pn_udp udp;
    pn_address to;
    char order[16];
    uint64_t last;
    int count, empties, releases;
};

static void reflect(void *loop, const pn_datagram *datagram) {
    CHECK(pn_udp_send(loop, datagram->udp, datagram->data, datagram->len, &datagram->from) == 0);
}

static void note_datagram(void *user, const pn_datagram *datagram) {
    struct datagrams *seen = user;
    CHECK(datagram->len >= 1 && seen->count < 15 && seen->releases == 0);
    seen->order[seen->count++] = (char)datagram->data[0];
    seen->last = datagram->arrived;
}

static void release_datagrams(void *user) { ((struct datagrams *)user)->releases++; }

static void open_pair(struct datagrams *seen) {
    seen->loop = new_loop();
    const pn_udp mirror = pn_udp_open(seen->loop, "127.0.0.1:0", NULL, reflect, seen->loop, NULL);
    seen->udp = pn_udp_open(seen->loop, "127.0.0.1:0", NULL, note_datagram, seen, release_datagrams);
    CHECK(seen->udp && pn_udp_get_address(seen->loop, mirror, &seen->to) == 0);
}

static void datagrams_leave_at_their_times(void) {
    struct datagrams seen = {0};
    open_pair(&seen);
    const uint64_t start = pn_now();
    CHECK(pn_udp_send_at(seen.loop, seen.udp, start + 6 * MS, "b", 1, &seen.to) == 0);
    CHECK(pn_udp_send_at(seen.loop, seen.udp, start + 3 * MS, "a", 1, &seen.to) == 0);
    RUN_UNTIL(seen.loop, seen.count == 2);
    CHECK(strcmp(seen.order, "ab") == 0 && seen.last >= start + 6 * MS);

    pn_udp_stats stats = {.size = sizeof stats};
    CHECK(pn_udp_get_stats(seen.loop, seen.udp, &stats) == 0 && stats.sent == 2 && stats.received == 2);
    const pn_address unset = {0};
    CHECK_FAILS(pn_udp_send(seen.loop, seen.udp, "!", 1, &unset), EINVAL, "has not been set");
    CHECK(pn_udp_send(seen.loop, seen.udp, "c", 1, &seen.to) == 0);
    CHECK(pn_udp_close(seen.loop, seen.udp) && seen.releases == 1);
    run_for(seen.loop, 5 * MS);
    pn_loop_free(seen.loop);
    CHECK(seen.count == 2 && seen.releases == 1);
}

static void send_packet(void *user, const uint8_t *data, size_t len) {
    struct datagrams *seen = user;
    CHECK(pn_udp_send(seen->loop, seen->udp, data, len, &seen->to) == 0);
}

static void note_empty(void *user) { ((struct datagrams *)user)->empties++; }

static void a_pacer_spreads_its_packets_and_refuses_past_its_limit(void) {
    struct datagrams seen = {0};
    open_pair(&seen);
    const pn_pacer_options options = {.size = sizeof options, .queue_limit = 4500, .on_empty = note_empty};
    const pn_pacer pacer = pn_pacer_open(seen.loop, 0, &options, send_packet, &seen, NULL);
    char packet[1000] = "a";
    while (pn_pacer_send(seen.loop, pacer, packet, sizeof packet) == 0) packet[0]++;
    CHECK_ERROR(ENOBUFS, "full");
    const uint64_t start = pn_now();
    CHECK(pn_pacer_set_rate(seen.loop, pacer, 4000000) == 0);
    RUN_UNTIL(seen.loop, seen.count == 4);
    CHECK(strcmp(seen.order, "abcd") == 0 && seen.last >= start + 6 * MS && seen.empties == 1);

    pn_pacer_stats stats = {.size = sizeof stats};
    CHECK(pn_pacer_get_stats(seen.loop, pacer, &stats) == 0 && stats.sent == 4 && stats.dropped_full == 1);
    CHECK(pn_pacer_send(seen.loop, pacer, packet, sizeof packet) == 0 && pn_pacer_close(seen.loop, pacer));
    run_for(seen.loop, 5 * MS);
    pn_loop_free(seen.loop);
    CHECK(seen.count == 4);
}

static void count_packet(void *user, const uint8_t *data, size_t len) {
    (void)data, (void)len;
    count_call(user);
}

static void freeing_a_loop_sends_what_its_pacers_have_accepted(void) {
    pn_loop *loop = new_loop();
    struct counts counts = {0};
    const pn_pacer pacer = pn_pacer_open(loop, 80000, NULL, count_packet, &counts, count_release);
    for (int index = 0; index < 5; index++) CHECK(pn_pacer_send(loop, pacer, "ten bytes!", 10) == 0);
    pn_loop_free(loop);
    CHECK(counts.calls == 5 && counts.releases == 1);
}

static void addresses_go_to_text_and_back(void) {
    const char *texts[] = {"192.0.2.1:5004", "[ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff%4294967295]:65535"};
    pn_address address;
    char text[PN_ADDRESS_TEXT_SIZE];
    for (int index = 0; index < 2; index++) {
        CHECK(pn_address_parse(texts[index], &address) == 0);
        CHECK(pn_address_format(&address, text, sizeof text) == 0 && strcmp(text, texts[index]) == 0);
        CHECK_FAILS(pn_address_format(&address, text, strlen(texts[index])), ENOSPC, "bytes");
    }
    CHECK_FAILS(pn_address_parse("localhost:80", &address), EINVAL, "not an IP address");
}

int main(void) {
    RUN(megabytes_go_both_ways_with_backpressure);
    RUN(tls_is_set_up_from_pem_files);
    RUN(a_server_that_cannot_start_says_why_and_releases_its_user);
    RUN(a_connection_is_reached_by_its_id_and_its_end_has_a_code);
    RUN(sending_to_a_peer_that_has_gone_raises_no_signal);
    RUN(datagrams_leave_at_their_times);
    RUN(a_pacer_spreads_its_packets_and_refuses_past_its_limit);
    RUN(freeing_a_loop_sends_what_its_pacers_have_accepted);
    RUN(addresses_go_to_text_and_back);
    return 0;
}
