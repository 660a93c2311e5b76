/* Mesh time with its bound, read from a Huygens daemon's shared memory.
 *
 *     cc now.c $(pkg-config --cflags --libs huygens)
 *
 * A clock may be used by many threads at once, and in a child after fork. It keeps working when the daemon
 * restarts. A read takes no lock and, while the daemon runs, makes no system call.
 *
 * Within libhuygens.so.1 these functions and structures do not change. Others may be added.
 */
#ifndef HUYGENS_H
#define HUYGENS_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define HUYGENS_STAMP_SIZE 32

/* What the functions that return an int return. */
enum huygens_result {
    HUYGENS_OK = 0,
    HUYGENS_NOT_RUNNING = 1,   /* no daemon has published time in that directory */
    HUYGENS_NOT_SYNCED = 2,    /* this host has no time that can be trusted */
    HUYGENS_NOT_PERMITTED = 3, /* this user may not read the directory */
    HUYGENS_INCOMPARABLE = 4,  /* the other time is on another timescale, or is no usable stamp */
    HUYGENS_TIMEOUT = 5
};

struct huygens_time {
    int64_t ns;           /* since 1970 */
    int64_t bound_ns;     /* mesh time is surely within this of ns */
    int64_t error_ns;     /* the likely distance: one standard deviation */
    int64_t utc_bound_ns; /* UTC is surely within this of ns; -1 if that is unknown */
    uint64_t timescale;   /* only times with the same timescale can be compared */
    int32_t in_holdover;  /* 1 if the host has had no solution lately; the bounds still hold, and grow */
    int32_t reserved;
};

struct huygens_elapsed {
    int64_t ns; /* it can be negative, within the bound */
    int64_t bound_ns;
    int64_t error_ns;
};

typedef struct huygens_clock huygens_clock;

/* For a run_dir of NULL it uses $HUYGENS_RUN_DIR, else /run/huygens. No daemon has to be running yet.
 * Returns NULL, with errno set, only without memory or a working directory. */
huygens_clock *huygens_open(const char *run_dir);

/* No other thread may be using the clock. NULL is ignored. */
void huygens_close(huygens_clock *clock);

/* Sets *now only if it returns HUYGENS_OK. */
int huygens_now(huygens_clock *clock, struct huygens_time *now);

/* Writes a stamp to put in a message of your own, as Python's Client.stamp() does.
 * On failure it writes one that is marked unusable. */
int huygens_stamp(huygens_clock *clock, unsigned char stamp[HUYGENS_STAMP_SIZE]);

/* The time since any host made the stamp. */
int huygens_since(huygens_clock *clock, const void *stamp, size_t size, struct huygens_elapsed *elapsed);

/* Waits until mesh time has surely passed the instant. From then on, ns + bound_ns is later than it on every
 * host. Pass the instant's timescale, or 0 for the present one. A negative timeout is no limit. */
int huygens_commit_wait(huygens_clock *clock, int64_t instant_ns, uint64_t timescale, int64_t timeout_ns);

/* A sentence about a result. It is never NULL, and must not be freed. */
const char *huygens_strerror(int result);

#ifdef __cplusplus
}
#endif

#endif
