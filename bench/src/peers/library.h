/* A C library as a table of functions, which native.rs declares too. */

#include <stddef.h>
#include <stdint.h>

struct callback {
    void (*call)(struct callback *);
};

struct reader {
    void (*call)(struct reader *, const char *bytes, size_t len);
    size_t buffer_size;
};

struct library {
    void *(*new_loop)(void);
    void (*run)(void *loop);
    void (*turn)(void *loop);
    void (*stop)(void *loop);
    void (*watch)(void *loop, int fd, struct callback *);
    void *(*new_timer)(void *loop, struct callback *);
    void (*start_timer)(void *timer, uint64_t nanos);
    void (*cancel_timer)(void *timer);
};

static inline void call(void *data) {
    struct callback *callback = (struct callback *)data;
    callback->call(callback);
}
