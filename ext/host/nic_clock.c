#define _GNU_SOURCE
#include "nic_clock.h"

#include <errno.h>
#include <sys/ioctl.h>

#include <linux/ptp_clock.h>

#define SAMPLES 5

static int64_t ns_of(struct ptp_clock_time time)
{
    return time.sec * NS_PER_S + time.nsec;
}

/* Takes the system clock, the NIC's and the system clock again. A step may come between the two. */
static void keep_narrowest(struct bracket *best, const struct ptp_clock_time *times)
{
    int64_t before_ns = ns_of(times[0]), width_ns = ns_of(times[2]) - before_ns;

    if (width_ns >= 0 && width_ns < best->width_ns)
        *best = (struct bracket){before_ns + width_ns / 2, ns_of(times[1]), width_ns};
}

static bool read_by(int fd, enum nic_method method, struct bracket *best)
{
    best->width_ns = INT64_MAX;
    errno = EIO;
    if (method == NIC_PRECISE) {
        struct ptp_sys_offset_precise both = {0};

        if (ioctl(fd, PTP_SYS_OFFSET_PRECISE, &both) == 0)
            *best = (struct bracket){ns_of(both.sys_realtime), ns_of(both.device), 0};
    } else if (method == NIC_EXTENDED) {
        struct ptp_sys_offset_extended samples = {.n_samples = SAMPLES};

        if (ioctl(fd, PTP_SYS_OFFSET_EXTENDED, &samples) == 0)
            for (int i = 0; i < SAMPLES; i++)
                keep_narrowest(best, samples.ts[i]);
    } else {
        struct ptp_sys_offset samples = {.n_samples = SAMPLES};

        if (ioctl(fd, PTP_SYS_OFFSET, &samples) == 0)
            for (int i = 0; i < SAMPLES; i++)
                keep_narrowest(best, &samples.ts[2 * i]);
    }
    return best->width_ns != INT64_MAX;
}

int nic_clock_method(int fd)
{
    struct bracket unused;

    for (enum nic_method method = NIC_PRECISE; method < NIC_METHODS; method++)
        if (read_by(fd, method, &unused))
            return (int)method;
    return -1;
}

int64_t nic_clock_read(struct nic_clock *clock)
{
    struct bracket bracket;

    /* A precise reading can time out on a busy bus, and then the next best will do. */
    for (enum nic_method method = clock->method; method < NIC_METHODS; method++) {
        if (read_by(clock->fd, method, &bracket)) {
            bracket_ring_add(&clock->ring, bracket);
            return bracket.width_ns;
        }
    }
    return -1;
}
