// An echo server on a pool: `echo ADDRESS`. It shuts down gracefully at Ctrl-C or SIGTERM.

#include <signal.h>

#include <iostream>
#include <punctual.hpp>

using namespace std::chrono_literals;

struct Echo : punctual::Session {
    size_t on_data(const punctual::Connection &conn, std::string_view data) override {
        conn.send(data);
        // A peer that does not read is not read from either.
        if (conn.is_backed_up()) conn.pause_reading();
        return data.size();
    }

    void on_drain(const punctual::Connection &conn) override { conn.resume_reading(); }
};

int main(int argc, char **argv) try {
    // The pool's threads inherit this mask, so the signals wait for `sigwait`.
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigprocmask(SIG_BLOCK, &signals, nullptr);

    punctual::Pool pool;
    punctual::TcpServer server(pool, argc > 1 ? argv[1] : "127.0.0.1:0",
                               [] { return std::make_unique<Echo>(); });
    std::cout << "listening on " << server.address().to_string() << std::endl;

    int received;
    sigwait(&signals, &received);
    server.shutdown(5s);
} catch (const std::system_error &error) {
    std::cerr << "echo: " << error.what() << '\n';
    return 1;
}
