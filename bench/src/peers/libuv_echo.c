/* An echo server on libuv: one shared read buffer, and a write at once where that can be done. */

#include <stdlib.h>
#include <string.h>
#include <uv.h>

static void lend_buffer(uv_handle_t *handle, size_t wanted, uv_buf_t *buffer) {
    static char shared[64 << 10];
    (void)handle, (void)wanted;
    *buffer = uv_buf_init(shared, sizeof shared);
}

static void closed(uv_handle_t *handle) { free(handle); }

static void written(uv_write_t *request, int status) {
    (void)status;
    free(request);
}

static void received(uv_stream_t *stream, ssize_t len, const uv_buf_t *buffer) {
    if (len < 0) uv_close((uv_handle_t *)stream, closed);
    if (len <= 0) return;
    uv_buf_t reply = uv_buf_init(buffer->base, len);
    int sent = uv_try_write(stream, &reply, 1);
    if (sent == len) return;
    if (sent < 0) sent = 0;
    uv_write_t *request = malloc(sizeof *request + len - sent);
    reply = uv_buf_init(memcpy(request + 1, buffer->base + sent, len - sent), len - sent);
    uv_write(request, stream, &reply, 1, written);
}

static void connected(uv_stream_t *listener, int status) {
    if (status < 0) return;
    uv_tcp_t *stream = malloc(sizeof *stream);
    uv_tcp_init(listener->loop, stream);
    uv_accept(listener, (uv_stream_t *)stream);
    uv_tcp_nodelay(stream, 1);
    uv_read_start((uv_stream_t *)stream, lend_buffer, received);
}

int libuv_echo(int fd) {
    uv_tcp_t listener;
    int error = uv_tcp_init(uv_default_loop(), &listener);
    if (!error) error = uv_tcp_open(&listener, fd);
    if (!error) error = uv_listen((uv_stream_t *)&listener, 128, connected);
    return error ? error : uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
