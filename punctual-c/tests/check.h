// What the tests in C and C++ share. Each is a program, which `.ci/c` builds from the installed files.

#include <errno.h>
#include <punctual.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MS UINT64_C(1000000)
// It bounds a failure, and times nothing.
#define PATIENCE (30000 * MS)

#define CHECK(...)                                                                               \
    do {                                                                                         \
        if (!(__VA_ARGS__)) {                                                                    \
            fprintf(stderr, "%s:%d: failed: %s (the last error is \"%s\")\n", __FILE__, __LINE__, \
                    #__VA_ARGS__, pn_error_message());                                           \
            abort();                                                                             \
        }                                                                                        \
    } while (0)

// Checks the thread's last error.
#define CHECK_ERROR(code, text) CHECK(pn_error_code() == -(code) && strstr(pn_error_message(), text))

// Checks that a call returns this errno, and says why.
#define CHECK_FAILS(call, code, text) \
    do {                              \
        CHECK((call) == -(code));     \
        CHECK_ERROR(code, text);      \
    } while (0)

#define RUN(test)                  \
    do {                           \
        printf("%s\n", #test);     \
        fflush(stdout);            \
        test();                    \
    } while (0)

// Counts the calls of a callback, and of its release.
struct counts {
    pn_loop *loop;
    uint64_t id;
    int calls;
    int releases;
};

static inline void count_call(void *user) {
    struct counts *counts = (struct counts *)user;
    CHECK(counts->releases == 0);
    counts->calls++;
}

static inline void count_release(void *user) { ((struct counts *)user)->releases++; }

static inline void stop(void *loop) { pn_loop_stop((pn_loop *)loop); }

static inline void time_out(void *user) {
    (void)user;
    CHECK(!"it has taken too long");
}

static inline pn_loop *new_loop(void) {
    pn_loop *loop;
    CHECK(pn_loop_new(&loop) == 0);
    return loop;
}

// Runs the loop until a callback stops it.
static inline void run(pn_loop *loop) {
    const pn_timer limit = pn_run_after(loop, PATIENCE, time_out, NULL, NULL);
    CHECK(pn_loop_run(loop) == 0 && pn_cancel(loop, limit));
}

static inline void run_for(pn_loop *loop, uint64_t time) {
    CHECK(pn_run_after(loop, time, stop, loop, NULL) && pn_loop_run(loop) == 0);
}

#define RUN_UNTIL(loop, ...)                                       \
    do {                                                           \
        const uint64_t limit_ = pn_now() + PATIENCE;               \
        while (!(__VA_ARGS__)) {                                   \
            CHECK(pn_now() < limit_);                              \
            run_for(loop, MS);                                     \
        }                                                          \
    } while (0)
