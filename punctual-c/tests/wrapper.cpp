// punctual.hpp: owners, lambdas, clocks, sessions and exceptions.

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <optional>
#include <punctual.hpp>
#include <thread>
#include <vector>

#include "check.h"

using namespace std::chrono_literals;
using punctual::Clock;
using punctual::Connection;
using punctual::Loop;
using punctual::Timer;

template <class F>
static int error_from(F f) {
    try {
        f();
    } catch (const std::system_error &error) {
        return error.code().value();
    }
    return 0;
}

static void an_owner_ends_its_timer_unless_it_is_detached() {
    Loop loop;
    std::string fired;
    const auto token = std::make_shared<int>();
    { const Timer dropped = loop.run_after(0ms, [&, token] { fired += 'a'; }); }
    CHECK(token.use_count() == 1);
    Timer replaced = loop.run_after(0ms, [&] { fired += 'b'; });
    replaced = loop.run_after(0ms, [&, only = std::make_unique<char>('c')] { fired += *only; });
    const Timer moved = std::move(replaced);
    loop.run_after(1ms, [&] { fired += 'd'; }).detach();
    run_for(loop.get(), 3 * MS);
    CHECK(fired == "cd" && !replaced.cancel() && !Timer().cancel());
}

static void owners_and_handles_can_outlive_their_loop() {
    const auto token = std::make_shared<int>();
    std::optional<Loop> loop(std::in_place);
    const punctual::Handle handle = *loop;
    Timer timer = loop->run_after(1h, [token] {});
    const punctual::UdpSocket socket(*loop, "127.0.0.1:0");
    // This callback owns a timer, whose destructor runs while the loop is being freed.
    loop->run_after(1h, [inner = loop->run_after(1h, [token] {})] {}).detach();
    loop.reset();
    CHECK(token.use_count() == 1 && !timer.cancel() && !handle.post([token] {}));
    CHECK(token.use_count() == 1 && !socket.send("!", punctual::Address("127.0.0.1:0")));
    CHECK(error_from([&] { (void)handle.run_after(0s, [] {}); }) == ECANCELED);
}

static void a_timer_can_destroy_its_own_owner() {
    Loop loop;
    std::optional<Timer> timer;
    int ticks = 0;
    timer = loop.run_every(100us, [&, text = std::string(99, 'x')](const pn_tick &) {
        timer.reset();
        ticks += text.back() == 'x';
    });
    run_for(loop.get(), 3 * MS);
    CHECK(ticks == 1);
}

static void times_of_any_clock_and_any_size_are_taken() {
    static_assert(punctual::nanoseconds(-1s) == 0 && punctual::nanoseconds(1.5ms) == 1'500'000);
    static_assert(punctual::nanoseconds(std::chrono::hours::max()) == PN_NEVER);
    Loop loop;
    std::string fired;
    const auto steady = std::chrono::steady_clock::now() + 40ms;
    const Timer timers[] = {
        loop.run_at(steady, [&] { fired += std::chrono::steady_clock::now() >= steady ? "c" : "early"; }),
        loop.run_at(Clock::now() - 1ms, [&] { fired += 'a'; }),
        loop.run_at(std::chrono::system_clock::now() + 1ms, [&] { fired += 'b'; }),
        loop.run_at(std::chrono::steady_clock::time_point::max(), [&] { fired += '!'; }),
        loop.run_at(std::chrono::steady_clock::time_point::min(), [&] { fired += '0'; }),
        loop.run_after(std::chrono::seconds::max(), [&] { fired += '!'; }),
    };
    RUN_UNTIL(loop.get(), fired.size() >= 4);
    std::sort(fired.begin(), fired.end());
    CHECK(fired == "0abc");
}

static void an_exception_is_reported_and_the_loop_goes_on() {
    std::string log;
    punctual::set_log([&](uint32_t, std::string_view line) { log += line; });
    Loop loop;
    int ends[2], calls = 0;
    CHECK(pipe(ends) == 0 && write(ends[1], "!", 1) == 1);
    const auto fail = [&](auto &&...) {
        calls++;
        throw std::runtime_error("thrown on purpose");
    };
    const Timer once = loop.run_after(0ms, [] { throw 7; });
    const Timer periodic = loop.run_every(100us, fail);
    const punctual::Watch watch = loop.watch(ends[0], PN_READ, fail);
    loop.post(fail);
    const punctual::UdpSocket socket(loop, "127.0.0.1:0", fail);
    const punctual::Pacer pacer(loop, 1'000'000, fail);
    for (int round = 0; round < 2; round++) CHECK(socket.send("!", socket.address()) && pacer.send("!"));

    RUN_UNTIL(loop.get(), calls == 7);
    run_for(loop.get(), 3 * MS);
    CHECK(calls == 7 && loop.stats().failures == 8);
    CHECK(log.find("thrown on purpose") != log.npos && log.find("not a std::exception") != log.npos);
    pn_set_log(nullptr, nullptr, nullptr);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

static void a_call_from_the_wrong_thread_throws_and_an_owner_there_posts_its_end() {
    const punctual::Pool pool(1);
    const punctual::Handle loop = pool[0];
    CHECK(error_from([&] { (void)loop.run_after(0s, [] {}); }) == EPERM);

    std::promise<Timer> armed;
    std::promise<void> released;
    const auto tell = [&](void *) { released.set_value(); };
    loop.post([&] {
        armed.set_value(loop.run_after(1h, [token = std::shared_ptr<void>(nullptr, tell)] {}));
    });
    {
        Timer timer = armed.get_future().get();
        CHECK(error_from([&] { timer.cancel(); }) == EPERM);
    }
    CHECK(released.get_future().wait_for(30s) == std::future_status::ready);
}

// Answers each line a millisecond later, from a timer that it owns.
struct Delayed : punctual::Session {
    std::vector<Timer> timers;

    size_t on_data(const Connection &conn, std::string_view line) override {
        if (line == "throw") throw std::logic_error("thrown on purpose");
        const auto answer = [conn, text = std::string(line)] { conn.send(text); };
        timers.push_back(conn.loop().run_after(1ms, answer));
        timers.push_back(conn.loop().run_after(1h, [] {}));
        return line.size();
    }
};

struct Asker : punctual::Session {
    std::string &log;

    explicit Asker(std::string &into) : log(into) {}
    void on_open(const Connection &conn) override { conn.send("hello\n"); }
    void on_close(const pn_close &why) override { log += why.code == 0 ? ", closed" : ", failed"; }

    size_t on_data(const Connection &conn, std::string_view data) override {
        log += data;
        conn.send("throw\n");
        return data.size();
    }
};

static void a_session_is_a_class_whose_exception_closes_its_connection() {
    const punctual::Pool pool(1);
    punctual::TcpOptions lines;
    lines.framing = PN_LINES;
    const auto make = [made = 0]() mutable {
        if (made++ == 0) throw std::runtime_error("thrown on purpose");
        return std::make_unique<Delayed>();
    };
    const punctual::TcpServer server(pool, "127.0.0.1:0", make, lines);
    const std::string address = server.address().to_string();
    CHECK(error_from([&] { punctual::TcpServer(pool, address, make); }) == EADDRINUSE);

    Loop loop;
    for (const char *expected : {", failed", "hello, failed"}) {
        std::string log;
        const punctual::TcpClient client(loop, address, [&] { return std::make_unique<Asker>(log); });
        RUN_UNTIL(loop.get(), log.find(',') != log.npos);
        CHECK(log == expected);
    }
    RUN_UNTIL(loop.get(), server.stats().connections == 0 && pool[0].stats().timers == 0);
    CHECK(pool[0].stats().failures == 2);
}

static void a_late_timer_is_reported_to_a_lambda() {
    std::string message;
    Loop loop({}, [&](const pn_late_timer &late) { message = late.message; });
    const Timer hog = loop.run_after(0ms, [] { std::this_thread::sleep_for(20ms); });
    RUN_UNTIL(loop.get(), !message.empty());
    CHECK(message.find("late") != message.npos);
}

// Writes its life's story, in a string that may not outlive its server or client.
struct Diarist : punctual::Session {
    std::string &log;
    std::function<void()> when_open;

    explicit Diarist(std::string &into, std::function<void()> f = {}) : log(into), when_open(std::move(f)) {}
    ~Diarist() override { log += " destroyed"; }
    size_t on_data(const Connection &, std::string_view data) override { return data.size(); }
    void on_close(const pn_close &why) override { log += why.code == -ESHUTDOWN ? " shut" : " closed"; }

    void on_open(const Connection &) override {
        log += "open";
        if (when_open) when_open();
    }
};

static void destroying_a_server_or_a_client_ends_its_sessions_first() {
    Loop loop;
    std::string served, connected;
    {
        const punctual::TcpServer server(loop, "127.0.0.1:0", [&] { return std::make_unique<Diarist>(served); });
        const punctual::TcpClient client(loop, server.address().to_string(),
                                         [&] { return std::make_unique<Diarist>(connected); });
        RUN_UNTIL(loop.get(), served == "open" && connected == "open");
    }
    CHECK(served == "open shut destroyed" && connected == served);
    RUN_UNTIL(loop.get(), loop.stats().watches == 0);
    CHECK(served == "open shut destroyed" && connected == served);
}

static void a_session_that_destroys_its_own_client_gets_no_more_calls() {
    Loop loop;
    std::string served, connected;
    const punctual::TcpServer server(loop, "127.0.0.1:0", [&] { return std::make_unique<Diarist>(served); });
    punctual::TcpClient client;
    const auto make = [&] { return std::make_unique<Diarist>(connected, [&] { client = {}; }); };
    client = punctual::TcpClient(loop, server.address().to_string(), make);
    RUN_UNTIL(loop.get(), connected.size() > 4);
    CHECK(connected == "open destroyed");
}

static void an_owner_on_another_thread_waits_for_its_running_callback() {
    const punctual::Pool pool(1);
    const punctual::Handle loop = pool[0];
    std::promise<Timer> armed;
    std::atomic<int> begun = 0, finished = 0;
    loop.post([&] {
        armed.set_value(loop.run_every(1us, [&] {
            begun++;
            std::this_thread::sleep_for(20ms);
            finished++;
        }));
    });
    {
        const Timer timer = armed.get_future().get();
        while (begun == 0) std::this_thread::yield();
    }
    const int calls = finished;
    std::promise<void> passed;
    loop.post([&] { passed.set_value(); });
    passed.get_future().wait();
    CHECK(calls > 0 && begun == calls);
}

static void a_loop_or_a_pool_that_its_own_callback_destroys_still_ends() {
    const auto token = std::make_shared<int>();
    auto loop = std::make_unique<Loop>();
    loop->run_after(1h, [token] {}).detach();
    loop->post([&] { loop.reset(); });
    loop->run();
    CHECK(token.use_count() == 1);

    auto pool = std::make_unique<punctual::Pool>(1);
    const punctual::Handle handle = (*pool)[0];
    handle.post([last = std::move(pool)]() mutable { last.reset(); });
    Loop clock;
    RUN_UNTIL(clock.get(), !handle.post([] {}));
}

static void what_is_empty_or_has_been_moved_from_reaches_nothing() {
    std::string log;
    punctual::Pool pool(1);
    punctual::TcpServer server(pool, "127.0.0.1:0", [&] { return std::make_unique<Diarist>(log); });
    const Connection elsewhere(pool[0].get(), 1);
    CHECK(error_from([&] { elsewhere.is_backed_up(); }) == EPERM);
    { const auto taken = std::make_pair(std::move(pool), std::move(server)); }
    CHECK(pool.size() == 0 && error_from([&] { server.stats(); }) == EINVAL);
    CHECK(!Connection().send("!") && !Connection().close() && Connection().queued_bytes() == 0);
}

static void a_server_whose_loop_has_ended_can_be_waited_for() {
    std::string log;
    std::optional<Loop> loop(std::in_place);
    const punctual::TcpServer server(*loop, "127.0.0.1:0", [&] { return std::make_unique<Diarist>(log); });
    CHECK(error_from([&] { server.wait(); }) == EDEADLK);
    loop.reset();
    CHECK(error_from([&] { server.wait(); }) == 0);
}

int main() {
    RUN(an_owner_ends_its_timer_unless_it_is_detached);
    RUN(owners_and_handles_can_outlive_their_loop);
    RUN(a_timer_can_destroy_its_own_owner);
    RUN(times_of_any_clock_and_any_size_are_taken);
    RUN(an_exception_is_reported_and_the_loop_goes_on);
    RUN(a_call_from_the_wrong_thread_throws_and_an_owner_there_posts_its_end);
    RUN(a_session_is_a_class_whose_exception_closes_its_connection);
    RUN(a_late_timer_is_reported_to_a_lambda);
    RUN(destroying_a_server_or_a_client_ends_its_sessions_first);
    RUN(a_session_that_destroys_its_own_client_gets_no_more_calls);
    RUN(an_owner_on_another_thread_waits_for_its_running_callback);
    RUN(a_loop_or_a_pool_that_its_own_callback_destroys_still_ends);
    RUN(what_is_empty_or_has_been_moved_from_reaches_nothing);
    RUN(a_server_whose_loop_has_ended_can_be_waited_for);
}
