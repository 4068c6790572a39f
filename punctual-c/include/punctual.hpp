// punctual for C++17: a thin layer over punctual.h, which describes each call. The manual's page is docs/c.md.
//
// Owners. A Loop, Pool, Timer, Watch, UdpSocket, Pacer, TcpClient or TcpServer ends what it stands for when it is
// destroyed, and can be moved. Once it has been destroyed, none of its callbacks is called again. If one is running on
// another thread, the destructor waits for it, as std::stop_callback's does. Owners and their loop may be destroyed in
// any order. `detach` lets one run until its loop ends.
//
// Errors. Making something throws std::system_error on failure. A call that can fail in the ordinary course of
// things, such as a send, returns false, and pn_error_message says why. Any call from the wrong thread throws.
//
// Exceptions. One that leaves a callback is reported, as pn_fail says, and the loop goes on.

#ifndef PUNCTUAL_HPP
#define PUNCTUAL_HPP

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "punctual.h"

namespace punctual {

// The clock of pn_now.
struct Clock {
    using duration = std::chrono::nanoseconds;
    using rep = duration::rep;
    using period = duration::period;
    using time_point = std::chrono::time_point<Clock>;
    static constexpr bool is_steady = true;

    static time_point now() noexcept { return at(pn_now()); }
    // A time from one of C's structs.
    static time_point at(uint64_t time) noexcept {
        return time_point(duration(static_cast<rep>(time)));
    }
};

// A duration for C. One that is negative is 0, and one that is too long, such as `max()`, is PN_NEVER.
template <class Rep, class Period>
constexpr uint64_t nanoseconds(std::chrono::duration<Rep, Period> duration) {
    const std::chrono::duration<double, std::nano> roughly = duration;
    if (!(roughly.count() > 0)) return 0;
    if (roughly.count() >= 9e18) return PN_NEVER;
    return static_cast<uint64_t>(std::chrono::ceil<std::chrono::nanoseconds>(duration).count());
}

// A point in time for C, from this clock or any other.
template <class C, class Duration>
uint64_t nanoseconds(std::chrono::time_point<C, Duration> when) {
    const uint64_t time = nanoseconds(when.time_since_epoch());
    if (std::is_same_v<C, Clock> || time == PN_NEVER) return time;
    const auto its_now = C::now();
    using Roughly = std::chrono::duration<double, std::nano>;
    // So far back, the difference would overflow.
    if (Roughly(when.time_since_epoch()).count() - Roughly(its_now.time_since_epoch()).count() < -9e18) return 0;
    const auto delay = when - its_now;
    const uint64_t now = pn_now(), past = nanoseconds(-delay);
    return now + nanoseconds(delay) - (past < now ? past : now);
}

// One of C's structs, with its size set and all else zero.
template <class T>
struct Sized : T {
    Sized() : T{} { this->size = sizeof(T); }
};

using LoopOptions = Sized<pn_loop_options>;
using TimerOptions = Sized<pn_timer_options>;
using TcpOptions = Sized<pn_tcp_options>;
using UdpOptions = Sized<pn_udp_options>;
using PacerOptions = Sized<pn_pacer_options>;

namespace detail {

// Our message has the system's words in it already, which std::system_error would add again.
class LastError : public std::system_error {
public:
    LastError() : system_error(-pn_error_code(), std::generic_category()), message_(pn_error_message()) {}
    const char *what() const noexcept override { return message_.what(); }

private:
    // Unlike a string, it can be copied without throwing.
    std::runtime_error message_;
};

[[noreturn]] inline void throw_last_error() { throw LastError(); }

inline void check(int status) {
    if (status < 0) throw_last_error();
}

// Returns `has_succeeded`, unless the failure shows a bug in the program.
inline bool unless_misused(bool has_succeeded) {
    if (!has_succeeded) {
        const int code = -pn_error_code();
        if (code == EPERM || code == EINVAL || code == EBUSY) throw_last_error();
    }
    return has_succeeded;
}

// Calls `f`, and turns an exception into the failure of the loop's running callback.
template <class F>
void contain(pn_loop *loop, F &&f) noexcept {
    try {
        f();
    } catch (const std::exception &error) {
        pn_fail(loop, error.what());
    } catch (...) {
        pn_fail(loop, "an exception that is not a std::exception");
    }
}

template <class T>
void destroy(void *object) noexcept {
    delete static_cast<T *>(object);
}

// Owns an object of C's. Unlike std::unique_ptr, it keeps its pointer while that is being freed, for the last callbacks.
template <class T, void (*Free)(T *)>
class Unique {
public:
    explicit Unique(T *object = nullptr) noexcept : object_(object) {}
    Unique(Unique &&other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
    Unique &operator=(Unique &&other) noexcept {
        T *const next = std::exchange(other.object_, nullptr);
        if (object_) Free(object_);
        object_ = next;
        return *this;
    }
    ~Unique() {
        if (object_) Free(object_);
    }

    T *get() const noexcept { return object_; }

private:
    T *object_;
};

// Stands between an owner and its callbacks on one loop. A callback may shut its own gate.
class Gate {
public:
    virtual ~Gate() = default;

    // Calls `f`, unless the gate is shut. Returns whether it did.
    template <class F>
    bool pass(F &&f) {
        const std::lock_guard<std::recursive_mutex> lock(mutex_);
        if (is_shut_) return false;
        f();
        return true;
    }

    virtual void shut() noexcept {
        const std::lock_guard<std::recursive_mutex> lock(mutex_);
        is_shut_ = true;
    }

private:
    std::recursive_mutex mutex_;
    bool is_shut_ = false;
};

// What an owner is made from.
struct Opened {
    uint64_t id;
    std::shared_ptr<Gate> gate;
};

// A function on the heap, as the `user` of a callback.
template <class F>
struct Callback {
    pn_loop *loop;
    F f;
    // Null if it has no owner.
    std::shared_ptr<Gate> gate = nullptr;

    // Calls `body(f)`, unless the owner has been destroyed.
    template <class Body>
    static void enter(void *user, Body body) noexcept {
        auto &self = *static_cast<Callback *>(user);
        const auto run = [&] { contain(self.loop, [&] { body(self.f); }); };
        if (self.gate) {
            self.gate->pass(run);
        } else {
            run();
        }
    }

    template <class... Arguments>
    static void call(void *user, Arguments &&...arguments) noexcept {
        enter(user, [&](F &function) { function(std::forward<Arguments>(arguments)...); });
    }

    // `start(user)` returns an id.
    template <class Start>
    static Opened open(pn_loop *its_loop, F function, Start start) {
        const auto its_gate = std::make_shared<Gate>();
        return {start(new Callback{its_loop, std::move(function), its_gate}), its_gate};
    }

    static void call_plain(void *user) noexcept { call(user); }
    static void release(void *user) noexcept { destroy<Callback>(user); }
};

using OnLate = std::function<void(const pn_late_timer &)>;

// Returns the `user` for `options`, whose `on_late` this sets.
inline OnLate *bind_on_late(pn_loop_options &options, OnLate on_late) {
    if (!on_late) return nullptr;
    options.on_late = [](void *user, const pn_late_timer *late) {
        contain(late->loop, [&] { (*static_cast<OnLate *>(user))(*late); });
    };
    return new OnLate(std::move(on_late));
}

}  // namespace detail

// Sends the log to `f(level, message)`, which is called on any thread. What it throws is ignored.
inline void set_log(std::function<void(uint32_t, std::string_view)> f) {
    using Log = decltype(f);
    const auto call = [](void *user, uint32_t level, const char *message) {
        try {
            (*static_cast<Log *>(user))(level, message);
        } catch (...) {
        }
    };
    pn_set_log(call, new Log(std::move(f)), detail::destroy<Log>);
}

// An IP address and port.
struct Address : pn_address {
    Address() : pn_address{} {}
    Address(const pn_address &address) : pn_address(address) {}
    explicit Address(const std::string &text) : pn_address{} {
        detail::check(pn_address_parse(text.c_str(), this));
    }

    std::string to_string() const {
        char text[PN_ADDRESS_TEXT_SIZE];
        detail::check(pn_address_format(this, text, sizeof text));
        return text;
    }
};

class Timer;
class Watch;

// Refers to a loop, and does not own it. Copy it to any thread: it stays safe to use after the loop has ended.
class Handle {
public:
    explicit Handle(pn_loop *loop = nullptr) noexcept : loop_(loop) {
        if (loop_) pn_loop_ref(loop_);
    }
    Handle(const Handle &other) noexcept : Handle(other.loop_) {}
    Handle(Handle &&other) noexcept : loop_(std::exchange(other.loop_, nullptr)) {}
    Handle &operator=(Handle other) noexcept {
        std::swap(loop_, other.loop_);
        return *this;
    }
    ~Handle() {
        if (loop_) pn_loop_unref(loop_);
    }

    // For the calls of punctual.h.
    pn_loop *get() const noexcept { return loop_; }

    // These four are for any thread.
    bool is_current() const noexcept { return loop_ && pn_loop_is_current(loop_); }
    void stop() const noexcept { pn_loop_stop(loop_); }

    // Returns false if the loop has ended.
    template <class F>
    bool post(F f) const {
        using C = detail::Callback<F>;
        const int status = pn_post(loop_, C::call_plain, new C{loop_, std::move(f)}, C::release);
        return detail::unless_misused(status == 0);
    }

    pn_loop_stats stats() const {
        Sized<pn_loop_stats> stats;
        detail::check(pn_loop_get_stats(loop_, &stats));
        return stats;
    }

    // These call `f()`. A time of std::chrono::system_clock follows that clock when it is set.
    template <class Rep, class Period, class F>
    [[nodiscard]] Timer run_after(std::chrono::duration<Rep, Period> delay, F f) const;
    template <class C, class Duration, class F>
    [[nodiscard]] Timer run_at(std::chrono::time_point<C, Duration> when, F f,
                               TimerOptions options = {}) const;

    // Calls `f(const pn_tick &)`, or `f()`.
    template <class Rep, class Period, class F>
    [[nodiscard]] Timer run_every(std::chrono::duration<Rep, Period> period, F f,
                                  const TimerOptions &options = {}) const;

    // Calls `f(int fd, uint32_t events)`.
    template <class F>
    [[nodiscard]] Watch watch(int fd, uint32_t events, F f) const;

private:
    pn_loop *loop_;
};

// A loop on this thread, which must also destroy it. If one of its own callbacks does, it stops, and ends as `run` or
// `turn` returns.
class Loop : public Handle {
public:
    explicit Loop(LoopOptions options = {}, detail::OnLate on_late = {})
        : Handle(make(options, std::move(on_late))), owned_(std::make_unique<Owned>(get())) {}

    void run() {
        const auto kept = keep();
        detail::check(pn_loop_run(get()));
    }

    // These two are for PN_NESTED. `turn` returns whether the loop has been told to stop.
    int fd() const { return checked(pn_loop_fd(get())); }
    bool turn() {
        const auto kept = keep();
        return checked(pn_loop_turn(get())) == 1;
    }

private:
    struct Owned {
        // It is shared only with a call that is running the loop.
        std::shared_ptr<pn_loop> loop;

        explicit Owned(pn_loop *made) : loop(made, pn_loop_free) {}
        ~Owned() {
            if (loop.use_count() > 1) pn_loop_stop(loop.get());
        }
    };

    std::shared_ptr<pn_loop> keep() const { return owned_ ? owned_->loop : nullptr; }

    static int checked(int result) {
        detail::check(result);
        return result;
    }

    static pn_loop *make(LoopOptions &options, detail::OnLate on_late) {
        pn_loop *loop;
        auto *user = detail::bind_on_late(options, std::move(on_late));
        detail::check(pn_loop_new_with(&options, user, detail::destroy<detail::OnLate>, &loop));
        return loop;
    }

    std::unique_ptr<Owned> owned_;
};

namespace detail {

inline void free_pool(pn_pool *pool) {
    for (size_t index = 0; index < pn_pool_size(pool); index++) {
        // A thread cannot wait for itself to end.
        if (pn_loop_is_current(pn_pool_loops(pool)[index])) return std::thread(pn_pool_free, pool).detach();
    }
    pn_pool_free(pool);
}

}  // namespace detail

// Loops on threads of their own. With no number, there is one for each processor. Destroying it waits for those
// threads, unless that is done on one of them.
class Pool {
public:
    explicit Pool(size_t threads = 0, LoopOptions options = {}, detail::OnLate on_late = {}) {
        pn_pool *pool;
        auto *user = detail::bind_on_late(options, std::move(on_late));
        detail::check(pn_pool_new(threads, &options, user, detail::destroy<detail::OnLate>, &pool));
        pool_ = Owned(pool);
    }

    pn_pool *get() const noexcept { return pool_.get(); }
    size_t size() const noexcept { return pn_pool_size(get()); }
    Handle pick() const noexcept { return Handle(pn_pool_pick(get())); }
    Handle operator[](size_t index) const noexcept {
        return Handle(index < size() ? pn_pool_loops(get())[index] : nullptr);
    }

private:
    using Owned = detail::Unique<pn_pool, detail::free_pool>;
    Owned pool_;
};

namespace detail {

// Owns one of a loop's ids. If it is destroyed on another thread, it posts the closing to the loop.
template <bool (*Close)(pn_loop *, uint64_t)>
class Owner {
public:
    Owner() = default;
    Owner(Owner &&other) noexcept
        : loop_(std::move(other.loop_)), gate_(std::move(other.gate_)), id_(other.detach()) {}
    Owner &operator=(Owner &&other) noexcept {
        Owner moved(std::move(other));
        std::swap(loop_, moved.loop_);
        std::swap(gate_, moved.gate_);
        std::swap(id_, moved.id_);
        return *this;
    }
    ~Owner() {
        if (id_ == 0) return;
        if (gate_) gate_->shut();
        if (loop_.is_current()) {
            Close(loop_.get(), id_);
        } else {
            loop_.post([loop = loop_.get(), id = id_] { Close(loop, id); });
        }
    }

    // For the calls of punctual.h.
    uint64_t id() const noexcept { return id_; }
    // Leaves it to run until its loop ends, and returns its id.
    uint64_t detach() noexcept { return std::exchange(id_, 0); }

protected:
    Owner(const Handle &loop, Opened opened) : loop_(loop), gate_(std::move(opened.gate)), id_(opened.id) {
        if (id_ == 0) throw_last_error();
    }

    pn_loop *loop() const noexcept { return loop_.get(); }
    // The callback may own this object, so nothing of it is touched after the call.
    bool close_now() { return id_ != 0 && unless_misused(Close(loop_.get(), id_)); }

private:
    Handle loop_;
    std::shared_ptr<Gate> gate_;
    uint64_t id_ = 0;
};

}  // namespace detail

class Timer : public detail::Owner<pn_cancel> {
public:
    Timer() = default;

    // Each returns false if the timer is spent.
    bool cancel() { return close_now(); }
    template <class C, class Duration>
    bool reschedule(std::chrono::time_point<C, Duration> when) {
        return id() != 0 && detail::unless_misused(pn_reschedule(loop(), id(), nanoseconds(when)));
    }

private:
    friend class Handle;
    Timer(const Handle &loop, detail::Opened opened) : Owner(loop, std::move(opened)) {}
};

class Watch : public detail::Owner<pn_watch_close> {
public:
    Watch() = default;

    void modify(uint32_t events) { detail::check(pn_watch_modify(loop(), id(), events)); }
    bool close() { return close_now(); }

private:
    friend class Handle;
    Watch(const Handle &loop, detail::Opened opened) : Owner(loop, std::move(opened)) {}
};

template <class Rep, class Period, class F>
Timer Handle::run_after(std::chrono::duration<Rep, Period> delay, F f) const {
    using C = detail::Callback<F>;
    const auto start = [&](C *user) {
        return pn_run_after(loop_, nanoseconds(delay), C::call_plain, user, C::release);
    };
    return Timer(*this, C::open(loop_, std::move(f), start));
}

template <class AnyClock, class Duration, class F>
Timer Handle::run_at(std::chrono::time_point<AnyClock, Duration> when, F f,
                     TimerOptions options) const {
    using C = detail::Callback<F>;
    constexpr bool is_date = std::is_same_v<AnyClock, std::chrono::system_clock>;
    if (is_date) options.flags |= PN_SYSTEM_TIME;
    const uint64_t time = is_date ? nanoseconds(when.time_since_epoch()) : nanoseconds(when);
    const auto start = [&](C *user) {
        return pn_run_at(loop_, time, &options, C::call_plain, user, C::release);
    };
    return Timer(*this, C::open(loop_, std::move(f), start));
}

template <class Rep, class Period, class F>
Timer Handle::run_every(std::chrono::duration<Rep, Period> period, F f,
                        const TimerOptions &options) const {
    using C = detail::Callback<F>;
    const auto call = [](void *user, [[maybe_unused]] const pn_tick *tick) {
        if constexpr (std::is_invocable_v<F &, const pn_tick &>) {
            C::call(user, *tick);
        } else {
            C::call(user);
        }
    };
    const auto start = [&](C *user) {
        return pn_run_every(loop_, nanoseconds(period), &options, call, user, C::release);
    };
    return Timer(*this, C::open(loop_, std::move(f), start));
}

template <class F>
Watch Handle::watch(int fd, uint32_t events, F f) const {
    using C = detail::Callback<F>;
    const auto call = [](void *user, pn_watch, int own_fd, uint32_t ready) {
        C::call(user, own_fd, ready);
    };
    const auto start = [&](C *user) {
        return pn_watch_open(loop_, fd, events, call, user, C::release);
    };
    return Watch(*this, C::open(loop_, std::move(f), start));
}

class UdpSocket : public detail::Owner<pn_udp_close> {
public:
    UdpSocket() = default;

    // A socket that only sends.
    UdpSocket(const Handle &loop, const std::string &address, const UdpOptions &options = {})
        : Owner(loop, {pn_udp_open(loop.get(), address.c_str(), &options, nullptr, nullptr, nullptr), nullptr}) {}

    // Calls `f(std::string_view data, const pn_datagram &)`.
    template <class F, class = std::enable_if_t<!std::is_convertible_v<F, UdpOptions>>>
    UdpSocket(const Handle &loop, const std::string &address, F f, const UdpOptions &options = {})
        : Owner(loop, open(loop.get(), address, options, std::move(f))) {}

    bool send(std::string_view data, const pn_address &to) const {
        return detail::unless_misused(pn_udp_send(loop(), id(), data.data(), data.size(), &to) == 0);
    }

    template <class C, class Duration>
    bool send_at(std::chrono::time_point<C, Duration> when, std::string_view data,
                 const pn_address &to) const {
        const uint64_t time = nanoseconds(when);
        return detail::unless_misused(
            pn_udp_send_at(loop(), id(), time, data.data(), data.size(), &to) == 0);
    }

    Address address() const {
        pn_address address;
        detail::check(pn_udp_get_address(loop(), id(), &address));
        return address;
    }

    pn_udp_stats stats() const {
        Sized<pn_udp_stats> stats;
        detail::check(pn_udp_get_stats(loop(), id(), &stats));
        return stats;
    }

    bool close() { return close_now(); }

private:
    template <class F>
    static detail::Opened open(pn_loop *loop, const std::string &address, const UdpOptions &options, F f) {
        using C = detail::Callback<F>;
        const auto call = [](void *user, const pn_datagram *datagram) {
            const std::string_view data(reinterpret_cast<const char *>(datagram->data), datagram->len);
            C::call(user, data, *datagram);
        };
        return C::open(loop, std::move(f), [&](C *user) {
            return pn_udp_open(loop, address.c_str(), &options, call, user, C::release);
        });
    }
};

// Destroying a pacer drops the packets that are waiting. `on_empty` says when none is.
class Pacer : public detail::Owner<pn_pacer_close> {
public:
    Pacer() = default;

    // Calls `f(std::string_view packet)` at each packet's time.
    template <class F>
    Pacer(const Handle &loop, uint64_t bits_per_second, F f, std::function<void()> on_empty = {},
          const PacerOptions &options = {})
        : Owner(loop, open(loop.get(), bits_per_second, options, std::move(f), std::move(on_empty))) {}

    bool send(std::string_view packet) const {
        return detail::unless_misused(pn_pacer_send(loop(), id(), packet.data(), packet.size()) == 0);
    }

    void set_rate(uint64_t bits_per_second) const {
        detail::check(pn_pacer_set_rate(loop(), id(), bits_per_second));
    }

    pn_pacer_stats stats() const {
        Sized<pn_pacer_stats> stats;
        detail::check(pn_pacer_get_stats(loop(), id(), &stats));
        return stats;
    }

    bool close() { return close_now(); }

private:
    template <class F>
    static detail::Opened open(pn_loop *loop, uint64_t rate, PacerOptions options, F f,
                               std::function<void()> on_empty) {
        struct Functions {
            F send;
            std::function<void()> on_empty;
        };
        using C = detail::Callback<Functions>;
        const auto call = [](void *user, const uint8_t *data, size_t len) {
            const std::string_view packet(reinterpret_cast<const char *>(data), len);
            C::enter(user, [&](Functions &functions) { functions.send(packet); });
        };
        options.on_empty = nullptr;
        if (on_empty) {
            options.on_empty = [](void *user) {
                C::enter(user, [](Functions &functions) { functions.on_empty(); });
            };
        }
        return C::open(loop, {std::move(f), std::move(on_empty)}, [&](C *user) {
            return pn_pacer_open(loop, rate, &options, call, user, C::release);
        });
    }
};

// Refers to a connection, from any callback on its loop. Copy it freely: once the connection has closed, its calls
// return false. To reach it from another thread, post to its `loop()`.
class Connection {
public:
    Connection() = default;
    Connection(pn_loop *loop, pn_conn id) noexcept : loop_(loop), id_(id) {}

    const Handle &loop() const noexcept { return loop_; }
    pn_conn id() const noexcept { return id_; }

    bool send(std::string_view data) const {
        return id_ != 0 && detail::unless_misused(pn_conn_send(loop_.get(), id_, data.data(), data.size()) == 0);
    }

    bool is_backed_up() const { return ask(pn_conn_is_backed_up); }
    size_t queued_bytes() const { return ask(pn_conn_queued_bytes); }

    Address peer() const {
        pn_address address;
        detail::check(pn_conn_get_peer(loop_.get(), id_, &address));
        return address;
    }

    bool pause_reading() const { return command(pn_conn_pause_reading); }
    bool resume_reading() const { return command(pn_conn_resume_reading); }
    bool finish_sending() const { return command(pn_conn_finish_sending); }
    bool close() const { return command(pn_conn_close); }
    bool abort() const { return command(pn_conn_abort); }

private:
    bool command(int (*f)(pn_loop *, pn_conn)) const {
        return id_ != 0 && detail::unless_misused(f(loop_.get(), id_) == 0);
    }

    // C answers zero on the wrong thread too, which would say that all is well.
    template <class T>
    T ask(T (*f)(pn_loop *, pn_conn)) const {
        if (id_ == 0) return {};
        const T answer = f(loop_.get(), id_);
        detail::unless_misused(loop_.is_current());
        return answer;
    }

    Handle loop_;
    pn_conn id_ = 0;
};

// The protocol and state of one connection. pn_session_callbacks describes the methods. An exception from one
// closes the connection. The session is destroyed after `on_close`, on its loop, so it can own timers.
//
// Destroying its server or client ends it first, with `on_close`, if that is done on the session's loop, or for a pool's
// server outside any callback. If it is done elsewhere, or by the session itself, the session gets no more calls, and is
// destroyed later. Its destructor must then not use what has gone.
class Session {
public:
    virtual ~Session() = default;

    virtual void on_open(const Connection &) {}
    virtual size_t on_data(const Connection &conn, std::string_view data) = 0;
    virtual void on_drain(const Connection &) {}
    virtual void on_eof(const Connection &conn) { conn.close(); }
    virtual void on_shutdown(const Connection &conn) { conn.close(); }
    virtual void on_close(const pn_close &) {}
};

namespace detail {

struct Served;

// The sessions that one server or client has on one loop.
struct Roster : Gate {
    Handle loop;
    // Only the loop's thread touches this.
    std::unordered_set<Served *> members;

    explicit Roster(pn_loop *its_loop) : loop(its_loop) {}

    // On the loop's thread, this also ends the sessions, while what they refer to is still there.
    void shut() noexcept override;
};

// The `user` of a server or a client.
template <class Make>
struct Factory {
    Make make;
    std::vector<std::shared_ptr<Roster>> rosters;
};

// A session, and the connection that it is given. It has no session once its roster has ended that.
struct Served {
    std::shared_ptr<Roster> roster;
    std::unique_ptr<Session> session;
    Connection conn;
    bool is_running = false;

    // Calls `f`, and returns false instead if the owner has been destroyed.
    template <class F>
    bool enter(F f) noexcept {
        return roster->pass([&] {
            is_running = true;
            contain(roster->loop.get(), f);
            is_running = false;
        });
    }

    template <void (Session::*Method)(const Connection &)>
    static void notify(void *served, pn_loop *loop, pn_conn id) noexcept {
        auto &self = *static_cast<Served *>(served);
        if (!self.enter([&] { (*self.session.*Method)(self.conn); })) pn_conn_close(loop, id);
    }

    static void on_open(void *served, pn_loop *loop, pn_conn id) noexcept {
        static_cast<Served *>(served)->conn = Connection(loop, id);
        notify<&Session::on_open>(served, loop, id);
    }

    static size_t on_data(void *served, pn_loop *, pn_conn, const uint8_t *bytes, size_t len) noexcept {
        auto &self = *static_cast<Served *>(served);
        const std::string_view data(reinterpret_cast<const char *>(bytes), len);
        size_t used = 0;
        return self.enter([&] { used = self.session->on_data(self.conn, data); }) ? used : len;
    }

    static void on_close(void *served, pn_loop *, const pn_close *why) noexcept {
        const std::unique_ptr<Served> self(static_cast<Served *>(served));
        self->roster->members.erase(self.get());
        self->enter([&] {
            const std::unique_ptr<Session> last = std::move(self->session);
            last->on_close(*why);
        });
    }

    template <class Make>
    static void *make(void *user, pn_loop *loop) noexcept {
        auto &factory = *static_cast<Factory<Make> *>(user);
        const auto is_this_loops = [&](const auto &it) { return it->loop.get() == loop; };
        const auto &its_roster = *std::find_if(factory.rosters.begin(), factory.rosters.end(), is_this_loops);
        std::unique_ptr<Served> served;
        contain(loop, [&] {
            auto made = std::make_unique<Served>();
            made->roster = its_roster;
            its_roster->pass([&] {
                made->session = factory.make();
                if (!made->session) throw std::invalid_argument("no session was made");
                its_roster->members.insert(made.get());
            });
            served = std::move(made);
        });
        return served.release();
    }

    template <class Make>
    static pn_session_callbacks callbacks() {
        Sized<pn_session_callbacks> callbacks;
        callbacks.make = make<Make>;
        callbacks.on_open = on_open;
        callbacks.on_data = on_data;
        callbacks.on_drain = notify<&Session::on_drain>;
        callbacks.on_eof = notify<&Session::on_eof>;
        callbacks.on_shutdown = notify<&Session::on_shutdown>;
        callbacks.on_close = on_close;
        return callbacks;
    }
};

inline void Roster::shut() noexcept {
    Gate::shut();
    if (!loop.is_current()) return;
    for (Served *served : std::exchange(members, {})) {
        if (served->is_running) continue;
        const std::unique_ptr<Session> session = std::move(served->session);
        const pn_close why = {served->conn.id(), -ESHUTDOWN, "its server or client was destroyed"};
        contain(loop.get(), [&] { session->on_close(why); });
    }
}

// A server, and its sessions on each loop.
struct OwnedServer {
    pn_server *server = nullptr;
    std::vector<std::shared_ptr<Roster>> rosters;

    static void free(OwnedServer *owned) {
        // For a pool's server, this has usually seen the sessions off.
        pn_server_free(owned->server);
        owned->server = nullptr;
        for (const auto &roster : owned->rosters) roster->shut();
        delete owned;
    }
};

}  // namespace detail

// `make()` returns a std::unique_ptr to a Session, for each attempt to connect.
class TcpClient : public detail::Owner<pn_client_close> {
public:
    TcpClient() = default;

    template <class Make>
    TcpClient(const Handle &loop, const std::string &address, Make make, const TcpOptions &options = {})
        : Owner(loop, open(loop.get(), address, options, std::move(make))) {}

    bool close() { return close_now(); }

private:
    template <class Make>
    static detail::Opened open(pn_loop *loop, const std::string &address, const TcpOptions &options,
                               Make make) {
        using Factory = detail::Factory<Make>;
        const auto callbacks = detail::Served::callbacks<Make>();
        const auto roster = std::make_shared<detail::Roster>(loop);
        auto *user = new Factory{std::move(make), {roster}};
        return {pn_client_open(loop, address.c_str(), &options, &callbacks, user, detail::destroy<Factory>), roster};
    }
};

// `make()` returns a std::unique_ptr to a Session, for each connection. On a pool, several loops call it at once.
class TcpServer {
public:
    TcpServer() = default;

    template <class Make>
    TcpServer(const Pool &pool, const std::string &address, Make make, const TcpOptions &options = {}) {
        open(pn_pool_loops(pool.get()), pool.size(), address, options, std::move(make));
    }

    template <class Make>
    TcpServer(const Handle &loop, const std::string &address, Make make, const TcpOptions &options = {}) {
        pn_loop *const one = loop.get();
        open(&one, 1, address, options, std::move(make));
    }

    pn_server *get() const noexcept { return owned_.get() ? owned_.get()->server : nullptr; }

    Address address() const {
        pn_address address;
        detail::check(pn_server_get_address(get(), &address));
        return address;
    }

    pn_server_stats stats() const {
        Sized<pn_server_stats> stats;
        detail::check(pn_server_get_stats(get(), &stats));
        return stats;
    }

    template <class Rep, class Period>
    void shutdown(std::chrono::duration<Rep, Period> grace) const {
        detail::check(pn_server_shutdown(get(), nanoseconds(grace)));
    }

    void wait() const { detail::check(pn_server_wait(get())); }

private:
    template <class Make>
    void open(pn_loop *const *loops, size_t count, const std::string &address,
              const TcpOptions &options, Make make) {
        using Factory = detail::Factory<Make>;
        const auto callbacks = detail::Served::callbacks<Make>();
        auto owned = std::make_unique<detail::OwnedServer>();
        for (size_t index = 0; index < count; index++) {
            owned->rosters.push_back(std::make_shared<detail::Roster>(loops[index]));
        }
        auto *user = new Factory{std::move(make), owned->rosters};
        detail::check(pn_server_new(loops, count, address.c_str(), &options, &callbacks, user,
                                    detail::destroy<Factory>, &owned->server));
        owned_ = Owned(owned.release());
    }

    using Owned = detail::Unique<detail::OwnedServer, detail::OwnedServer::free>;
    Owned owned_;
};

}  // namespace punctual

#endif  // PUNCTUAL_HPP
