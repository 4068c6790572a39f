/* Reading a TCP or UDP socket on libuv, in the ordinary way. native.rs declares these too. */

#include <stdlib.h>
#include <uv.h>

#include "library.h"

static void lend_buffer(uv_handle_t *handle, size_t wanted, uv_buf_t *buffer) {
    /* libuv takes at most 20 datagrams in a call, and gives each 64 KiB. */
    static char shared[20 * (64 << 10)];
    size_t size = ((struct reader *)handle->data)->buffer_size;
    (void)wanted;
    *buffer = uv_buf_init(shared, size < sizeof shared ? size : sizeof shared);
}

static void deliver(struct reader *reader, ssize_t len, const uv_buf_t *buffer) {
    if (len > 0) reader->call(reader, buffer->base, len);
}

static void bytes_arrived(uv_stream_t *stream, ssize_t len, const uv_buf_t *buffer) {
    deliver(stream->data, len, buffer);
}

static void datagram_arrived(uv_udp_t *socket, ssize_t len, const uv_buf_t *buffer,
                             const struct sockaddr *from, unsigned flags) {
    (void)from, (void)flags;
    deliver(socket->data, len, buffer);
}

int libuv_read_tcp(uv_loop_t *loop, int fd, struct reader *reader) {
    uv_tcp_t *stream = malloc(sizeof *stream);
    int error = uv_tcp_init(loop, stream);
    stream->data = reader;
    if (!error) error = uv_tcp_open(stream, fd);
    return error ? error : uv_read_start((uv_stream_t *)stream, lend_buffer, bytes_arrived);
}

int libuv_read_udp(uv_loop_t *loop, int fd, struct reader *reader) {
    uv_udp_t *socket = malloc(sizeof *socket);
    int error = uv_udp_init_ex(loop, socket, AF_UNSPEC | UV_UDP_RECVMMSG);
    socket->data = reader;
    if (!error) error = uv_udp_open(socket, fd);
    return error ? error : uv_udp_recv_start(socket, lend_buffer, datagram_arrived);
}
