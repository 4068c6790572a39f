// Asio behind the table of functions, with its readers and an echo server. native.rs declares these too.

#include <asio.hpp>
#include <chrono>
#include <memory>
#include <vector>

#include "library.h"

namespace {

using asio::ip::tcp;
using asio::ip::udp;

constexpr size_t BUFFER = 64 << 10;

asio::io_context &context(void *loop) { return *static_cast<asio::io_context *>(loop); }

// One thread uses the loop, so it needs no locks.
void *new_loop() { return new asio::io_context(ASIO_CONCURRENCY_HINT_UNSAFE); }

void run(void *loop) {
    context(loop).restart();
    context(loop).run();
}

void turn(void *loop) {
    context(loop).restart();
    context(loop).poll();
}

void stop(void *loop) { context(loop).stop(); }

void wait_to_read(asio::posix::stream_descriptor *socket, callback *on_readable) {
    socket->async_wait(socket->wait_read, [=](asio::error_code error) {
        if (error) return;
        call(on_readable);
        wait_to_read(socket, on_readable);
    });
}

void watch(void *loop, int fd, callback *on_readable) {
    wait_to_read(new asio::posix::stream_descriptor(context(loop), fd), on_readable);
}

struct Timer {
    asio::steady_timer timer;
    callback *on_due;
};

void *new_timer(void *loop, callback *on_due) {
    return new Timer{asio::steady_timer(context(loop)), on_due};
}

void start_timer(void *pointer, uint64_t nanos) {
    auto *timer = static_cast<Timer *>(pointer);
    timer->timer.expires_after(std::chrono::nanoseconds(nanos));
    timer->timer.async_wait([on_due = timer->on_due](asio::error_code error) {
        if (!error) call(on_due);
    });
}

void cancel_timer(void *timer) { delete static_cast<Timer *>(timer); }

// Naming the executor's type spares each operation the cost of the polymorphic one.
using Executor = asio::io_context::executor_type;
using TcpSocket = asio::basic_stream_socket<tcp, Executor>;
using UdpSocket = asio::basic_datagram_socket<udp, Executor>;
using Acceptor = asio::basic_socket_acceptor<tcp, Executor>;

template <typename Socket> struct Receiver {
    Socket socket;
    std::vector<char> buffer;
    reader *to;

    void receive() {
        socket.async_receive(asio::buffer(buffer), [this](asio::error_code error, size_t len) {
            if (error) return;
            to->call(to, buffer.data(), len);
            receive();
        });
    }
};

template <typename Socket> int start_receiving(void *loop, int fd, reader *to) {
    std::vector<char> buffer(std::min(to->buffer_size, BUFFER));
    auto *receiver = new Receiver<Socket>{Socket(context(loop)), std::move(buffer), to};
    asio::error_code error;
    receiver->socket.assign(Socket::protocol_type::v4(), fd, error);
    if (!error) receiver->receive();
    return error.value();
}

struct Echo {
    TcpSocket socket;
    callback *on_request;
    char buffer[BUFFER];

    Echo(TcpSocket socket, callback *on_request)
        : socket(std::move(socket)), on_request(on_request) {}
};

void read_request(std::shared_ptr<Echo> echo);

void reply(std::shared_ptr<Echo> echo, size_t len) {
    Echo &it = *echo;
    if (it.on_request) call(it.on_request);
    auto on_written = [echo = std::move(echo)](asio::error_code error, size_t) mutable {
        if (!error) read_request(std::move(echo));
    };
    asio::async_write(it.socket, asio::buffer(it.buffer, len), std::move(on_written));
}

void read_request(std::shared_ptr<Echo> echo) {
    Echo &it = *echo;
    auto on_read = [echo = std::move(echo)](asio::error_code error, size_t len) mutable {
        if (!error) reply(std::move(echo), len);
    };
    it.socket.async_read_some(asio::buffer(it.buffer), std::move(on_read));
}

void accept_each(Acceptor *acceptor, callback *on_request) {
    acceptor->async_accept([=](asio::error_code error, TcpSocket socket) {
        if (!error) socket.set_option(tcp::no_delay(true), error);
        if (!error) read_request(std::make_shared<Echo>(std::move(socket), on_request));
        accept_each(acceptor, on_request);
    });
}

} // namespace

extern "C" {

extern const library ASIO = {
    new_loop, run, turn, stop, watch, new_timer, start_timer, cancel_timer,
};

int asio_read_tcp(void *loop, int fd, reader *to) {
    return start_receiving<TcpSocket>(loop, fd, to);
}

int asio_read_udp(void *loop, int fd, reader *to) {
    return start_receiving<UdpSocket>(loop, fd, to);
}

// `on_request` may be null.
int asio_echo(void *loop, int listener, callback *on_request) {
    auto *acceptor = new Acceptor(context(loop));
    asio::error_code error;
    acceptor->assign(tcp::v4(), listener, error);
    if (!error) accept_each(acceptor, on_request);
    return error.value();
}
}
