#define _GNU_SOURCE
#pragma GCC visibility push(default)
#include "huygens.h"
#pragma GCC visibility pop

#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "host/mapping.h"

/* A sleep overshoots by the timer slack, 50 us by default, so the end of a wait spins. */
#define SPIN_NS 60000
/* Mesh time may jump, or be lost, during a long wait. */
#define MAX_SLEEP_NS (NS_PER_S / 10)

struct huygens_clock {
    struct mapping mapping;
};

/* Big-endian. See docs/reference/formats.md. */
struct stamp {
    char magic[2];
    uint8_t version, is_usable;
    uint32_t error_ns;
    uint64_t timescale, ns, bound_ns;
};
_Static_assert(sizeof(struct stamp) == HUYGENS_STAMP_SIZE, "the layout is a published format");

/* Each thread's last reading. glibc keeps room for so little, even under dlopen, and then a read needs no call. */
#ifdef __GLIBC__
__attribute__((tls_model("initial-exec")))
#endif
static _Thread_local struct {
    const huygens_clock *clock;
    int64_t ns;
} latest;

__attribute__((constructor)) static void follow_time_namespace(void)
{
    clock_find_namespace();
    pthread_atfork(NULL, NULL, clock_find_namespace);
}

static void read_boot_id(char boot_id[BOOT_ID_SIZE])
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return;
    if (read(fd, boot_id, BOOT_ID_SIZE) != BOOT_ID_SIZE)
        boot_id[0] = 0;
    close(fd);
}

/* Absolute, since the program may change its directory. */
static char *page_path(const char *run_dir)
{
    char *path, *here = NULL;

    if (!run_dir || !*run_dir)
        run_dir = secure_getenv("HUYGENS_RUN_DIR");
    if (!run_dir || !*run_dir)
        run_dir = "/run/huygens";
    if (*run_dir != '/' && !(here = getcwd(NULL, 0)))
        return NULL;
    if (asprintf(&path, "%s/%s/page", here ? here : "", run_dir) < 0)
        path = NULL;
    free(here);
    return path;
}

huygens_clock *huygens_open(const char *run_dir)
{
    huygens_clock *clock = calloc(1, sizeof *clock);

    if (!clock || !(clock->mapping.path = page_path(run_dir))) {
        free(clock);
        return NULL;
    }
    read_boot_id(clock->mapping.boot_id);
    return clock;
}

void huygens_close(huygens_clock *clock)
{
    if (!clock)
        return;
    mapping_release(&clock->mapping);
    free(clock->mapping.path);
    free(clock);
}

/* How much to add to a reading, so that this thread's time does not run backwards. */
static int64_t clamp_ns(const huygens_clock *clock, int64_t ns)
{
    if (latest.clock == clock && ns < latest.ns && latest.ns - ns <= CLAMP_NS)
        return latest.ns - ns;
    latest.clock = clock;
    latest.ns = ns;
    return 0;
}

__attribute__((flatten)) int huygens_now(huygens_clock *clock, struct huygens_time *now)
{
    int64_t raw_ns;
    struct segment segment;
    enum outcome outcome = mapping_find(&clock->mapping, &raw_ns, &segment);

    if (outcome == OUTCOME_NOT_RUNNING)
        return clock->mapping.error == EACCES ? HUYGENS_NOT_PERMITTED : HUYGENS_NOT_RUNNING;
    if (outcome != OUTCOME_OK)
        return HUYGENS_NOT_SYNCED;
    struct reading reading = segment_read(&segment, raw_ns);

    if (reading.state == STATE_UNSYNCED)
        return HUYGENS_NOT_SYNCED;
    reading_hold_back(&reading, clamp_ns(clock, reading.ns));
    *now = (struct huygens_time){
        .ns = reading.ns,
        .bound_ns = reading.bound_ns,
        .error_ns = reading.error_ns,
        .utc_bound_ns = reading.utc_bound_ns < 0 ? -1 : reading.utc_bound_ns,
        .timescale = reading.timescale,
        .in_holdover = reading.state == STATE_HOLDOVER,
    };
    return HUYGENS_OK;
}

int huygens_stamp(huygens_clock *clock, unsigned char bytes[HUYGENS_STAMP_SIZE])
{
    struct huygens_time now = {0};
    int result = huygens_now(clock, &now);
    struct stamp stamp = {
        .magic = {'H', 's'},
        .version = 1,
        .is_usable = result == HUYGENS_OK,
        .error_ns = htobe32(now.error_ns < UINT32_MAX ? (uint32_t)now.error_ns : UINT32_MAX),
        .timescale = htobe64(now.timescale),
        .ns = htobe64((uint64_t)now.ns),
        .bound_ns = htobe64((uint64_t)now.bound_ns),
    };

    memcpy(bytes, &stamp, sizeof stamp);
    return result;
}

int huygens_since(huygens_clock *clock, const void *bytes, size_t size, struct huygens_elapsed *elapsed)
{
    struct huygens_time now;
    struct huygens_elapsed found;
    struct stamp stamp;
    int result = huygens_now(clock, &now);

    if (result)
        return result;
    if (size != sizeof stamp || memcmp(bytes, "Hs\1\1", 4))
        return HUYGENS_INCOMPARABLE;
    memcpy(&stamp, bytes, sizeof stamp);
    if (be64toh(stamp.timescale) != now.timescale ||
        __builtin_sub_overflow(now.ns, (int64_t)be64toh(stamp.ns), &found.ns) ||
        __builtin_add_overflow(now.bound_ns, be64toh(stamp.bound_ns), &found.bound_ns))
        return HUYGENS_INCOMPARABLE;
    found.error_ns = llround(hypot((double)now.error_ns, be32toh(stamp.error_ns)));
    *elapsed = found;
    return HUYGENS_OK;
}

int huygens_commit_wait(huygens_clock *clock, int64_t instant_ns, uint64_t timescale, int64_t timeout_ns)
{
    for (int64_t began_ns = clock_raw_ns();;) {
        struct huygens_time now;
        int result = huygens_now(clock, &now);

        if (result)
            return result;
        if (timescale && timescale != now.timescale)
            return HUYGENS_INCOMPARABLE;
        if (now.ns - now.bound_ns > instant_ns)
            return HUYGENS_OK;
        timescale = now.timescale;
        double left_ns = timeout_ns < 0 ? INFINITY : (double)(timeout_ns - (clock_raw_ns() - began_ns));
        double sleep_ns = fmin(fmin((double)(instant_ns - (now.ns - now.bound_ns)), left_ns), MAX_SLEEP_NS) - SPIN_NS;

        if (left_ns <= 0)
            return HUYGENS_TIMEOUT;
        if (sleep_ns > 0)
            nanosleep(&(struct timespec){.tv_nsec = (long)sleep_ns}, NULL);
    }
}

const char *huygens_strerror(int result)
{
    static const char *const TEXTS[] = {
        [HUYGENS_OK] = "success",
        [HUYGENS_NOT_RUNNING] = "no huygensd is running with that run_dir. Start it, or set HUYGENS_RUN_DIR",
        [HUYGENS_NOT_SYNCED] = "this host has no mesh time that can be trusted. `huygens status` says why",
        [HUYGENS_NOT_PERMITTED] = "this user may not enter run_dir or read the page in it",
        [HUYGENS_INCOMPARABLE] = "the other time is on another timescale, or is not a usable stamp",
        [HUYGENS_TIMEOUT] = "the instant has not surely passed yet",
    };

    return result >= 0 && (size_t)result < sizeof TEXTS / sizeof *TEXTS ? TEXTS[result] : "unknown result";
}
