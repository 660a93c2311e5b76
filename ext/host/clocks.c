#define _GNU_SOURCE
#include "clocks.h"

#include <fcntl.h>
#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include <linux/capability.h>

#define BRACKET_TRIES 4
/* A straight line between two brackets may miss the system clock by about this much. */
#define STEADY_NS 100.0
/* A rate taken from a short interval is noisy over a long one; the allowance for that has a limit. */
#define MAX_STRETCH 4.0

static _Atomic int64_t namespace_offset_ns;

static int64_t read_ns(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

void clock_find_namespace(void)
{
    struct stat own, childrens;
    char text[128] = {0}, *rest;

    /* The file describes the children's namespace, which a process may have made without entering it. */
    if (stat("/proc/self/ns/time", &own) || stat("/proc/self/ns/time_for_children", &childrens) ||
        own.st_ino != childrens.st_ino)
        return;
    int fd = open("/proc/self/timens_offsets", O_RDONLY | O_CLOEXEC);

    if (fd < 0)
        return;
    /* The first line is the monotonic clocks': a name, seconds and nanoseconds. */
    if (read(fd, text, sizeof text - 1) > 0 && (rest = strchr(text, ' '))) {
        int64_t seconds = strtoll(rest, &rest, 10);

        namespace_offset_ns = seconds * NS_PER_S + strtoll(rest, NULL, 10);
    }
    close(fd);
}

int64_t clock_raw_ns(void)
{
    return read_ns(CLOCK_MONOTONIC_RAW) - atomic_load_explicit(&namespace_offset_ns, memory_order_relaxed);
}

struct bracket clock_bracket(void)
{
    struct bracket best = {.width_ns = INT64_MAX};
    int64_t before = clock_raw_ns();

    for (int i = 0; i < BRACKET_TRIES; i++) {
        int64_t system = read_ns(CLOCK_REALTIME), after = clock_raw_ns();

        if (after - before < best.width_ns)
            best = (struct bracket){before + (after - before) / 2, system, after - before};
        before = after;
    }
    return best;
}

void clock_withhold_setting(void)
{
    /* The first is refused to an ordinary user, who has no such right to pass on. */
    prctl(PR_CAPBSET_DROP, CAP_SYS_TIME, 0, 0, 0);
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_LOWER, CAP_SYS_TIME, 0, 0);
}

static const struct bracket *nth(const struct bracket_ring *ring, uint64_t index)
{
    return &ring->brackets[index % RING_LENGTH];
}

void bracket_ring_add(struct bracket_ring *ring, struct bracket bracket)
{
    bool steady = false;

    if (ring->count && bracket.raw_ns > nth(ring, ring->count - 1)->raw_ns) {
        const struct bracket *last = nth(ring, ring->count - 1);
        double span = (double)(bracket.raw_ns - last->raw_ns);
        double rate = ((double)(bracket.system_ns - last->system_ns) - span) / span;

        if (ring->count > 1) {
            double span_before = (double)(last->raw_ns - nth(ring, ring->count - 2)->raw_ns);
            double stretch = fmin(fmax(span / fmax(span_before, 1), 1), MAX_STRETCH);
            double slack = (STEADY_NS + fmin((double)bracket.width_ns, (double)last->width_ns)) * stretch;

            /* After a step the old rate resumes; after a slew begins, the new one repeats. */
            steady = fmin(fabs(rate - ring->last_rate), fabs(rate - ring->steady_rate)) * span <= slack;
        }
        ring->last_rate = rate;
        if (steady)
            ring->steady_rate = rate;
    }
    ring->brackets[ring->count % RING_LENGTH] = bracket;
    ring->steady[ring->count % RING_LENGTH] = steady;
    ring->count++;
}

int64_t bracket_ring_to_raw(const struct bracket_ring *ring, int64_t system_ns)
{
    for (uint64_t back = 1; back < ring->count && back < RING_LENGTH; back++) {
        uint64_t index = ring->count - back;
        const struct bracket *start = nth(ring, index - 1), *end = nth(ring, index);

        /* Beyond a step the same reading may stand for two instants, so stop looking. */
        if (!ring->steady[index % RING_LENGTH] || system_ns > end->system_ns)
            return 0;
        if (system_ns > start->system_ns) {
            double share = (double)(system_ns - start->system_ns) / (double)(end->system_ns - start->system_ns);

            return start->raw_ns + llround(share * (double)(end->raw_ns - start->raw_ns));
        }
    }
    return 0;
}
