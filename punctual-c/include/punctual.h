// punctual: an event loop for each thread, with timers that fire on time. The manual's page is docs/c.md.
//
// Errors. A call that returns `int` gives 0, or a negative errno. One that returns an id gives 0 on failure.
// After any failure, pn_error_code and pn_error_message say why.
//
//   EINVAL     a null pointer, or a bad value        EDEADLK    running or freeing a loop in its own callback
//   EPERM      a call from the wrong thread          ECANCELED  the loop has ended
//   ENOENT     an id that is stale                   EBUSY      a call from the log or a warm-up callback
//
// Threads. A call that takes a loop is for that loop's thread, inside its callbacks or outside them, unless it
// says "Any thread".
//
// Pointers. Each is null, or is valid for what its type and length say. A string ends in a zero. The library
// copies what it needs before it returns, and what it passes to a callback lasts until that returns.
//
// Callbacks. `release` may be null. If not, it is called with `user` exactly once, after the last callback:
// whether that ran, was cancelled or was refused. No callback may throw or jump out. It can call pn_fail.
//
// Structs. Start one that has a `size` as `{.size = sizeof(...)}`. Zero is each other field's default, and null
// options are all defaults.
//
// Times are in nanoseconds, and a point in time is by the clock of pn_now.

#ifndef PUNCTUAL_H
#define PUNCTUAL_H

// This file is generated: UPDATE_HEADER=1 cargo test -p punctual-c

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The interface that this header declares. The number goes up whenever something is added.
#define PN_VERSION 1

// As a delay, a period or a timeout: never.
#define PN_NEVER 18446744073709551615ull

// A precision: wakes a little early and spins, which puts most firings on time. A loop's default.
#define PN_STANDARD 65537

// A precision: spins for longer, to cover the tail too.
#define PN_EXACT 65538

// A precision: never spins, and may be late by `slack`, so that timers can share a wake-up.
#define PN_WITHIN 65539

// Room for any address as text, with its zero.
#define PN_ADDRESS_TEXT_SIZE 64

// A level for the log: something has been lost or refused, or a callback has failed.
#define PN_ERROR 1

// A level for the log: something needs attention, such as a late timer.
#define PN_WARNING 2

// A level for the log.
#define PN_INFO 3

// A priority: the thread runs sooner after it wakes, and needs no privilege. It is for Linux 6.12 and later.
#define PN_SHORT_SLICE 131073

// A priority: the thread preempts all ordinary ones. It is for Linux, and needs `CAP_SYS_NICE` or `RLIMIT_RTPRIO`.
#define PN_REAL_TIME 131074

// A flag for a loop: another loop drives it, through `pn_loop_fd` and `pn_loop_turn`. It is for Linux.
#define PN_NESTED 1024

// A flag for a pool: each thread keeps to a CPU of its own. It is for Linux.
#define PN_PINNED 2048

// A flag for a loop or a pool: no timer spins.
#define PN_NO_SPINNING 4096

// A flag for a timer. With `pn_run_at`, the time is since the Unix epoch, and follows the wall clock when that is
// set. With `pn_run_every`, the ticks fall on whole periods of that clock, so that hosts tick together.
#define PN_SYSTEM_TIME 256

// A flag for `pn_run_at`: it fires only once the loop has caught up with its input, so a stall cannot set it off.
#define PN_TIMEOUT 512

// After a stall, a periodic timer fires once for each tick that it missed. By default it skips them.
#define PN_BURST 196609

// After a stall, a periodic timer counts its periods afresh.
#define PN_RESTART 196610

// To wait for, or as an event: a read would not block.
#define PN_READ 1

// To wait for, or as an event: a write would not block.
#define PN_WRITE 2

// With what to wait for: report only changes.
#define PN_EDGE 4

// With what to wait for: report once, and then wait for `pn_watch_modify`.
#define PN_ONESHOT 8

// As an event, a hint: the peer has stopped sending.
#define PN_HANGUP 16

// As an event, a hint: an error is pending.
#define PN_FAILED 32

// A framing: `on_data` is given each line, without its end.
#define PN_LINES 262145

// A framing: `on_data` is given each message that follows its length, which is two big-endian bytes.
#define PN_LENGTH_16 262146

// A framing: the same, with four.
#define PN_LENGTH_32 262147

// A flag for a UDP socket: a datagram's `arrived` is when the system received it.
#define PN_TIMESTAMPS 8192

// A flag for a UDP socket: a datagram that is too large for its path fails, and is not split.
#define PN_DONT_FRAGMENT 16384

// An event loop. It belongs to the thread that made it, or to one of a pool's.
typedef struct pn_loop pn_loop;

// Loops, each running on a thread of its own. All its calls are for any thread.
typedef struct pn_pool pn_pool;

// A TCP server. All its calls are for any thread.
typedef struct pn_server pn_server;

// An IP address and port. Copy it freely, and compare it with `memcmp`.
//
// A datagram's source also has the local address that it reached, so that a reply leaves from there.
typedef struct pn_address {
    // In network order. IPv4 has the first four bytes.
    uint8_t ip[16];
    // In the host's order.
    uint16_t port;
    // 4 or 6.
    uint8_t version;
    // 4, 6, or 0 to leave the local address to the system.
    uint8_t local_version;
    // IPv6's scope.
    uint32_t scope;
    // The address to send from.
    uint8_t local_ip[16];
    // The index of the interface to send by, or 0.
    uint32_t interface_index;
} pn_address;

// Is given one line of the log, without its end.
typedef void (*pn_log_callback)(void *user, uint32_t level, const char *message);

// A callback that is given only its `user`. It is the type of `release` too.
typedef void (*pn_callback)(void *user);

// Why a timer was late.
typedef struct pn_late_timer {
    // The timer's loop.
    struct pn_loop *loop;
    // Its deadline.
    uint64_t due;
    // How long after that it fired.
    uint64_t lateness;
    // How many late timers have had no report since the last. A loop makes ten a second at most.
    uint64_t unreported;
    // The main cause, as a label for a metric, such as `callback`, `blocked` or `preempted`.
    const char *cause;
    // A sentence with all the causes.
    const char *message;
} pn_late_timer;

// The options of a loop, or of each loop in a pool.
typedef struct pn_loop_options {
    // `sizeof(pn_loop_options)`.
    size_t size;
    // Any of `PN_NESTED`, `PN_PINNED` and `PN_NO_SPINNING`.
    uint32_t flags;
    // `PN_SHORT_SLICE` or `PN_REAL_TIME`, for the loop's thread.
    uint32_t priority;
    // The precision of timers that name none.
    uint32_t precision;
    // The most that the loop spins, in percent of a core. The default is 10.
    uint32_t spin_percent;
    // For `PN_WITHIN`.
    uint64_t slack;
    // How long freeing the loop waits for its output to leave. The default is 5 s.
    uint64_t drain_timeout;
    // Each timer that is later than this is explained in the log, and to `on_late`. With `on_late`, the default
    // is 1 ms.
    uint64_t late_after;
    // It is called on the timer's loop, soon after the timer.
    void (*on_late)(void *user, const struct pn_late_timer *late);
} pn_loop_options;

// A loop's figures.
typedef struct pn_loop_stats {
    // `sizeof(pn_loop_stats)`.
    size_t size;
    // The share of its recent time that it was busy, from 0 to 1.
    double load;
    // The descriptors that it watches, with its sockets.
    uint64_t watches;
    // Its pending timers.
    uint64_t timers;
    // Posts that are waiting.
    uint64_t queued_posts;
    // The callbacks that have called `pn_fail`, or have thrown.
    uint64_t failures;
    // How many times a timer has fired.
    uint64_t firings;
    // The median lateness of those firings.
    uint64_t lateness_p50;
    // Its 99th percentile.
    uint64_t lateness_p99;
    // Its 99.9th.
    uint64_t lateness_p999;
    // The worst.
    uint64_t lateness_max;
} pn_loop_stats;

// The id of a timer.
typedef uint64_t pn_timer;

// The options of a timer.
typedef struct pn_timer_options {
    // `sizeof(pn_timer_options)`.
    size_t size;
    // `PN_SYSTEM_TIME` or `PN_TIMEOUT`.
    uint32_t flags;
    // `PN_STANDARD`, `PN_EXACT` or `PN_WITHIN`. The default is the loop's.
    uint32_t precision;
    // For `PN_WITHIN`.
    uint64_t slack;
    // For a periodic timer: `PN_BURST` or `PN_RESTART`.
    uint32_t on_missed;
    // For a periodic timer: how many ticks share each period evenly. So 30,000 in 1,001 s never drift.
    uint32_t ticks;
    // For a periodic timer: when its first tick is. The default is after one tick's time.
    uint64_t start;
    // For `PN_EXACT`: it may be called with `user` shortly before each deadline, to bring data into the
    // processor's caches. It cannot call the loop.
    pn_callback warm_up;
} pn_timer_options;

// One firing of a periodic timer.
typedef struct pn_tick {
    // The timer, for cancelling or rescheduling it.
    pn_timer timer;
    // When this tick was due.
    uint64_t due;
    // How long after its deadline the timer fired.
    uint64_t late;
    // How many ticks were skipped before this one.
    uint64_t missed;
} pn_tick;

// The callback of a periodic timer.
typedef void (*pn_tick_callback)(void *user, const struct pn_tick *tick);

// The id of a watch.
typedef uint64_t pn_watch;

// The callback of a watch. `fd` is the watch's own duplicate of the descriptor: use it, and do not close it.
typedef void (*pn_watch_callback)(void *user, pn_watch watch, int fd, uint32_t events);

// The id of a pacer.
typedef uint64_t pn_pacer;

// The options of a pacer.
typedef struct pn_pacer_options {
    // `sizeof(pn_pacer_options)`.
    size_t size;
    // `PN_STANDARD`, `PN_EXACT` or `PN_WITHIN`. The default is the loop's.
    uint32_t precision;
    // How many bytes may leave back to back, after an idle spell or a stall. By default, one packet.
    uint32_t burst;
    // For `PN_WITHIN`.
    uint64_t slack;
    // A packet that has waited this long is dropped. By default none is.
    uint64_t max_age;
    // How many bytes may wait. The default is 4 MiB.
    size_t queue_limit;
    // It is called with `user` whenever the last waiting packet has gone.
    pn_callback on_empty;
} pn_pacer_options;

// Is given each packet at its time, and usually sends it.
typedef void (*pn_packet_callback)(void *user, const uint8_t *data, size_t len);

// A pacer's figures.
typedef struct pn_pacer_stats {
    // `sizeof(pn_pacer_stats)`.
    size_t size;
    // Packets that the callback has been given.
    uint64_t sent;
    // Those that were refused, because the queue was full.
    uint64_t dropped_full;
    // Those that passed `max_age`.
    uint64_t dropped_old;
    // The packets that are waiting.
    uint64_t queued_packets;
    // Their size.
    uint64_t queued_bytes;
} pn_pacer_stats;

// The id of a TCP connection. Another thread reaches it by posting to its loop.
typedef uint64_t pn_conn;

// The id of a TCP client.
typedef uint64_t pn_client;

// The options of a TCP server or client. Each refuses those that are only for the other.
typedef struct pn_tcp_options {
    // `sizeof(pn_tcp_options)`.
    size_t size;
    // Closes a connection on which no byte goes either way for this long. The default is never.
    uint64_t idle_timeout;
    // Closes one whose peer sends nothing for this long. The default is never.
    uint64_t receive_timeout;
    // Closes one whose peer takes no queued byte for this long. The default is 60 s.
    uint64_t send_timeout;
    // A connection is backed up once more than this is queued. The default is 256 KiB.
    size_t high_water;
    // It stays so until no more than this is. The default is a quarter of `high_water`.
    size_t low_water;
    // Closes a connection that has more than this queued. The default is 32 MiB.
    size_t send_limit;
    // Closes one that leaves more input than this unused, or sends a longer message. The default is 4 MiB.
    size_t input_limit;
    // `PN_LINES`, `PN_LENGTH_16` or `PN_LENGTH_32`. It is only for input.
    uint32_t framing;
    // For a server: past this many connections, new ones are closed. The default is 100,000.
    uint32_t max_connections;
    // For a server: a PEM file with its chain of certificates, which turns TLS on.
    const char *tls_certificate_file;
    // For a server: a PEM file with its key. The default is the same file.
    const char *tls_key_file;
    // For a client: a PEM file with the certificates that it trusts, which turns TLS on.
    const char *tls_roots_file;
    // For a client: the name that the server's certificate must have. The default is the address's host.
    const char *tls_server_name;
    // For a client: how long DNS and each address may take. The default is 10 s.
    uint64_t connect_timeout;
    // For a client: connects again after this long, whenever it fails or closes. By default it does not.
    uint64_t reconnect_first;
    // For a client: that delay doubles up to this. The default is 30 s, or `reconnect_first` if that is longer.
    uint64_t reconnect_longest;
} pn_tcp_options;

// A callback about a connection.
typedef void (*pn_conn_callback)(void *session, struct pn_loop *loop, pn_conn conn);

// Why a connection has ended.
typedef struct pn_close {
    // The connection, whose id is stale by now. It is 0 if there was no `on_open`.
    pn_conn conn;
    // 0 for an orderly end, in which all that was sent has been handed to the system. If not, a negative errno:
    // the system's, or `ETIMEDOUT`, `ENOBUFS` for a limit, `EPROTO` for TLS, `ECONNABORTED`, or `ESHUTDOWN` if its
    // server or loop shut down, whether or not all had been sent.
    int code;
    // The reason, in words.
    const char *message;
} pn_close;

// What is called for each connection. They run on the connection's loop, and never inside one another. Only
// `on_data` is required.
typedef struct pn_session_callbacks {
    // `sizeof(pn_session_callbacks)`.
    size_t size;
    // Returns the `session` for a new connection's other callbacks. Without it, that is `user`. On a pool,
    // several loops call it at once.
    void *(*make)(void *user, struct pn_loop *loop);
    // The connection is open, and has made any TLS handshake.
    pn_conn_callback on_open;
    // Returns how many of the bytes it has used. If that is some, it is called again with the rest. If it is none,
    // they are offered again when more arrive. With a framing, it is given one message, and its result is ignored.
    size_t (*on_data)(void *session,
                      struct pn_loop *loop,
                      pn_conn conn,
                      const uint8_t *data,
                      size_t len);
    // The connection was backed up, and no longer is.
    pn_conn_callback on_drain;
    // The peer has finished sending. By default this calls `pn_conn_close`.
    pn_conn_callback on_eof;
    // The server is shutting down. By default this calls `pn_conn_close`.
    pn_conn_callback on_shutdown;
    // It is called exactly once and last, even if the connection never opened. Free the session here.
    void (*on_close)(void *session, struct pn_loop *loop, const struct pn_close *why);
} pn_session_callbacks;

// A TCP server's figures.
typedef struct pn_server_stats {
    // `sizeof(pn_server_stats)`.
    size_t size;
    // The connections that it has now.
    uint64_t connections;
    // Those that it has accepted.
    uint64_t accepted;
    // Those that it has closed at once, at its limit.
    uint64_t refused;
    // The bytes that it has read.
    uint64_t bytes_received;
    // The bytes that it has written.
    uint64_t bytes_sent;
    // The bytes that its connections have queued.
    uint64_t queued_bytes;
} pn_server_stats;

// The id of a UDP socket.
typedef uint64_t pn_udp;

// The options of a UDP socket.
typedef struct pn_udp_options {
    // `sizeof(pn_udp_options)`.
    size_t size;
    // Any of `PN_TIMESTAMPS` and `PN_DONT_FRAGMENT`.
    uint32_t flags;
    // The DSCP codepoint to send with, up to 63.
    uint32_t dscp;
    // How many bytes may wait to be sent. The default is 16 MiB.
    size_t send_limit;
    // `SO_SNDBUF`. The default is 4 MiB, or what the system allows.
    size_t send_buffer_size;
    // `SO_RCVBUF`, likewise.
    size_t recv_buffer_size;
} pn_udp_options;

// A datagram that has arrived.
typedef struct pn_datagram {
    // The socket that it came to.
    pn_udp udp;
    // The payload, which may be empty.
    const uint8_t *data;
    // Its size.
    size_t len;
    // When the loop took it from the system.
    uint64_t arrived;
    // Send to this to reply.
    struct pn_address from;
} pn_datagram;

// The callback of a UDP socket.
typedef void (*pn_datagram_callback)(void *user, const struct pn_datagram *datagram);

// A UDP socket's figures.
typedef struct pn_udp_stats {
    // `sizeof(pn_udp_stats)`.
    size_t size;
    // Datagrams that the system has taken.
    uint64_t sent;
    // Those that were refused, because the queue was full.
    uint64_t send_dropped;
    // Those that the system refused.
    uint64_t send_failed;
    // Datagrams that have been delivered.
    uint64_t received;
    // Those that the system had no room for, where it counts them.
    uint64_t overflowed;
    // The bytes that wait to be sent.
    uint64_t queued_bytes;
} pn_udp_stats;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The negative errno of this thread's last failed call, or 0 if none has failed.
int pn_error_code(void);

// Why this thread's last failed call did so. It is never null, and lasts until the next one fails.
const char *pn_error_message(void);

// The `PN_VERSION` of the library that is loaded. Any thread.
uint32_t pn_version(void);

// The time now. On Linux this is `CLOCK_MONOTONIC`, as `std::chrono::steady_clock` is. Any thread.
uint64_t pn_now(void);

// Reads an address such as `192.0.2.1:5004` or `[::1]:5004`. It looks up no name. Any thread.
int pn_address_parse(const char *text, struct pn_address *out);

// Writes an address as text. `ENOSPC` if `size` is too small. Any thread.
int pn_address_format(const struct pn_address *address, char *out, size_t size);

// Sends the log to `f`, in place of any earlier callback. With null, which is the default, nothing is logged.
//
// `f` is called on any thread, and in the middle of a loop's work, so it can make only the calls for any thread.
// Any thread.
void pn_set_log(pn_log_callback f,
                void *user,
                pn_callback release);

// Makes the running callback count as failed when it returns, as one in Rust does that panics.
//
// That is reported with `message`, and counted in the loop's `failures`. It ends the periodic timer, watch or
// connection whose callback this is. A UDP socket, a pacer and the loop go on.
void pn_fail(struct pn_loop *loop,
             const char *message);

// Makes a loop for this thread, with the default options.
int pn_loop_new(struct pn_loop **out);

// Makes a loop for this thread. `user` is for the options' `on_late`. On failure, `*out` is null.
int pn_loop_new_with(const struct pn_loop_options *options,
                     void *user,
                     pn_callback release,
                     struct pn_loop **out);

// Runs the loop until it is stopped. It may be run again afterwards.
int pn_loop_run(struct pn_loop *loop);

// Makes `pn_loop_run` return at the end of its turn, or of its first turn if it is not running. Any thread.
void pn_loop_stop(struct pn_loop *loop);

// Ends the loop, and frees all that it has. There is nothing to close first.
//
// It runs the posts that it had accepted, closes its sessions, and waits for its output to leave. Pending timers do
// not fire. Every `release` has been called when this returns.
void pn_loop_free(struct pn_loop *loop);

// Keeps the pointer valid until `pn_loop_unref`, even if the loop or its pool is freed. Calls then fail with
// `ECANCELED`. A thread that may post at any time needs this. Any thread.
void pn_loop_ref(struct pn_loop *loop);

// Undoes one `pn_loop_ref`. Any thread.
void pn_loop_unref(struct pn_loop *loop);

// Whether this is the thread of a loop that has not ended. Any thread.
bool pn_loop_is_current(struct pn_loop *loop);

// Returns a nested loop's descriptor, or a negative errno. Its host calls `pn_loop_turn` whenever that is
// readable, and neither reads nor closes it.
int pn_loop_fd(struct pn_loop *loop);

// Has a nested loop do what is ready, without blocking. Returns 1 if it has been told to stop, or else 0 or a
// negative errno.
int pn_loop_turn(struct pn_loop *loop);

// Has `f` called on the loop, after earlier posts and never inside this call. A post that is accepted runs, even
// if the loop is freed first. Any thread.
int pn_post(struct pn_loop *loop,
            pn_callback f,
            void *user,
            pn_callback release);

// Fills in the loop's figures, without waiting for it. Any thread.
int pn_loop_get_stats(struct pn_loop *loop, struct pn_loop_stats *out);

// Starts `threads` loops, or with 0, one for each processor. `user` is for the options' `on_late`. On failure,
// `*out` is null.
int pn_pool_new(size_t threads,
                const struct pn_loop_options *options,
                void *user,
                pn_callback release,
                struct pn_pool **out);

// How many loops the pool has.
size_t pn_pool_size(struct pn_pool *pool);

// The pool's loops, which last as long as it does.
struct pn_loop *const *pn_pool_loops(struct pn_pool *pool);

// The least loaded loop, for new work.
struct pn_loop *pn_pool_pick(struct pn_pool *pool);

// Ends each loop as `pn_loop_free` does, and waits for the threads. It is refused on one of those.
void pn_pool_free(struct pn_pool *pool);

// Calls `f` once, after a delay.
pn_timer pn_run_after(struct pn_loop *loop,
                      uint64_t nanoseconds,
                      pn_callback f,
                      void *user,
                      pn_callback release);

// Calls `f` once, at a point in time. If that has passed, it is called soon.
pn_timer pn_run_at(struct pn_loop *loop,
                   uint64_t when,
                   const struct pn_timer_options *options,
                   pn_callback f,
                   void *user,
                   pn_callback release);

// Calls `f` once in each period, without drift, until it is cancelled.
//
// With a period of `PN_NEVER` it is a reusable timer, which fires once for each `pn_reschedule`.
pn_timer pn_run_every(struct pn_loop *loop,
                      uint64_t period,
                      const struct pn_timer_options *options,
                      pn_tick_callback f,
                      void *user,
                      pn_callback release);

// Stops a timer, even one that is due. Returns false if it is spent, as a one-shot timer is once it starts.
//
// `release` is called before this returns, or if the timer is running, soon after its callback does.
bool pn_cancel(struct pn_loop *loop,
               pn_timer timer);

// Moves a timer to another point in time, which is cheap enough to do for every packet. A periodic timer's
// schedule starts again there. With `PN_NEVER`, the timer waits to be rescheduled. Returns false if it is spent.
bool pn_reschedule(struct pn_loop *loop,
                   pn_timer timer,
                   uint64_t when);

// Calls `f` whenever `fd` is ready for `events`. Make `fd` non-blocking first. For a regular file, Linux gives
// `EPERM`.
//
// The watch has a duplicate of `fd`, so you may close yours before or after `pn_watch_close`. The socket or pipe
// stays open until you have done both.
pn_watch pn_watch_open(struct pn_loop *loop,
                       int fd,
                       uint32_t events,
                       pn_watch_callback f,
                       void *user,
                       pn_callback release);

// Changes what a watch waits for. With 0 it is paused.
int pn_watch_modify(struct pn_loop *loop, pn_watch watch, uint32_t events);

// Ends a watch, whose callback is not called again. Returns false if it had ended.
bool pn_watch_close(struct pn_loop *loop, pn_watch watch);

// Makes a pacer, which gives its packets to `f` evenly, at a rate.
pn_pacer pn_pacer_open(struct pn_loop *loop,
                       uint64_t bits_per_second,
                       const struct pn_pacer_options *options,
                       pn_packet_callback f,
                       void *user,
                       pn_callback release);

// Queues a copy of a packet. `ENOBUFS` if the queue is full.
int pn_pacer_send(struct pn_loop *loop, pn_pacer pacer, const void *data, size_t len);

// Changes the rate, for the waiting packets too. With 0 the pacer pauses.
int pn_pacer_set_rate(struct pn_loop *loop, pn_pacer pacer, uint64_t bits_per_second);

// Fills in the pacer's figures.
int pn_pacer_get_stats(struct pn_loop *loop, pn_pacer pacer, struct pn_pacer_stats *out);

// Ends a pacer, whose callback is not called again. Returns false if it had ended.
//
// This drops the packets that are waiting. To have them go, close it from `on_empty`, or leave it to
// `pn_loop_free`, which sends them at their times.
bool pn_pacer_close(struct pn_loop *loop,
                    pn_pacer pacer);

// Sends bytes, and queues a copy of what the socket does not take. `EPIPE` if the connection can send no more.
int pn_conn_send(struct pn_loop *loop,
                 pn_conn conn,
                 const void *data,
                 size_t len);

// Whether the queue has passed its high water mark. If so, stop sending until `on_drain`.
bool pn_conn_is_backed_up(struct pn_loop *loop, pn_conn conn);

// How many bytes are queued.
size_t pn_conn_queued_bytes(struct pn_loop *loop, pn_conn conn);

// Gives the peer's address.
int pn_conn_get_peer(struct pn_loop *loop, pn_conn conn, struct pn_address *out);

// Stops `on_data` being called, so that TCP slows the peer down.
int pn_conn_pause_reading(struct pn_loop *loop, pn_conn conn);

// Undoes `pn_conn_pause_reading`.
int pn_conn_resume_reading(struct pn_loop *loop, pn_conn conn);

// Ends this side's stream after what is queued, and goes on receiving.
int pn_conn_finish_sending(struct pn_loop *loop, pn_conn conn);

// Sends what is queued, and then closes. No more input is delivered, and `on_close` follows.
int pn_conn_close(struct pn_loop *loop, pn_conn conn);

// Drops what is queued, and resets the connection. `on_close` follows.
int pn_conn_abort(struct pn_loop *loop, pn_conn conn);

// Starts to connect to an address such as `example.com:443`. A name is looked up without blocking the loop.
//
// Each attempt has a session. If it fails, that gets only `on_close`. `release` is called after the last.
pn_client pn_client_open(struct pn_loop *loop,
                         const char *address,
                         const struct pn_tcp_options *options,
                         const struct pn_session_callbacks *callbacks,
                         void *user,
                         pn_callback release);

// Stops a client from connecting again, and closes its connection as `pn_conn_close` does. Returns false if it
// had stopped.
bool pn_client_close(struct pn_loop *loop,
                     pn_client client);

// Listens at an address such as `0.0.0.0:7000`, and gives each connection to the least loaded of `loops`. With
// port 0, the system chooses. Pass `&loop, 1` for one loop, or `pn_pool_loops` and `pn_pool_size`.
//
// `release` is called once it has stopped listening and its last session has closed. On failure, `*out` is null.
int pn_server_new(struct pn_loop *const *loops,
                  size_t count,
                  const char *address,
                  const struct pn_tcp_options *options,
                  const struct pn_session_callbacks *callbacks,
                  void *user,
                  pn_callback release,
                  struct pn_server **out);

// Gives the address that the server listens on.
int pn_server_get_address(struct pn_server *server, struct pn_address *out);

// Fills in the server's figures, without waiting for its loops.
int pn_server_get_stats(struct pn_server *server, struct pn_server_stats *out);

// Stops listening, and calls each session's `on_shutdown`. Connections that are still open after `grace` are cut
// off. It returns at once.
int pn_server_shutdown(struct pn_server *server,
                       uint64_t grace);

// Blocks until the server has stopped listening and its last connection has closed. `EDEADLK` in a callback, and
// on the thread of one of its loops.
int pn_server_wait(struct pn_server *server);

// Frees the server, before or after its loops. Unless it is shutting down already, it does so now, with no grace.
//
// For a server on a pool, this waits until the sessions have closed, unless it is called from a callback.
void pn_server_free(struct pn_server *server);

// Binds a socket to an address such as `0.0.0.0:5004`, and calls `f` with each datagram. With port 0, the system
// chooses. `f` may be null for a socket that only sends.
pn_udp pn_udp_open(struct pn_loop *loop,
                   const char *address,
                   const struct pn_udp_options *options,
                   pn_datagram_callback f,
                   void *user,
                   pn_callback release);

// Queues a copy of a datagram. Those of one batch of callbacks leave together when it ends. `ENOBUFS` if the
// queue is full. A later failure is counted in the socket's figures.
int pn_udp_send(struct pn_loop *loop,
                pn_udp udp,
                const void *data,
                size_t len,
                const struct pn_address *to);

// Like `pn_udp_send`, but the datagram leaves at a point in time. That is more exact than sending from a timer.
int pn_udp_send_at(struct pn_loop *loop,
                   pn_udp udp,
                   uint64_t when,
                   const void *data,
                   size_t len,
                   const struct pn_address *to);

// Gives the address that the socket is bound to.
int pn_udp_get_address(struct pn_loop *loop, pn_udp udp, struct pn_address *out);

// Fills in the socket's figures.
int pn_udp_get_stats(struct pn_loop *loop, pn_udp udp, struct pn_udp_stats *out);

// Closes a socket, whose callback is not called again. What it has queued still leaves, at its time. Returns
// false if it was closed.
bool pn_udp_close(struct pn_loop *loop,
                  pn_udp udp);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* PUNCTUAL_H */
