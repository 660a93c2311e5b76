/* The probe thread sends to itself over loopback while another thread feeds and drains it. */
#define _GNU_SOURCE
#include <errno.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include <linux/ptp_clock.h>

#include "check.h"
#include "prober.h"

#define STREAMS 3
#define TRAINS 300 /* more than a queue holds, so that it wraps */
#define PROBES (STREAMS * TRAINS * TRAIN_LENGTH)

static int64_t times_ns[RECORD_CLOCKS][PROBES];
static uint8_t trains[STREAMS * TRAINS][TRAIN_SIZE];

static int64_t longest_read_ns;

/* A NIC's clock that has only the basic method, and takes a microsecond to read. */
int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;

    va_start(rest, request);
    struct ptp_sys_offset *samples = va_arg(rest, struct ptp_sys_offset *);

    va_end(rest);
    if (fd < 0 || request != PTP_SYS_OFFSET) {
        errno = ENOTTY;
        return -1;
    }
    for (unsigned i = 0; i <= 2 * samples->n_samples; i++)
        samples->ts[i] = (struct ptp_clock_time){time(NULL), i * 500, 0};
    return 0;
}

static int drain(struct prober *prober, int *sent)
{
    const struct record *records;
    struct prober_counts counts;
    size_t count = prober_drain(prober, &records, &counts);
    int arrived = 0, number;

    CHECK(counts.send_errors == 0 && counts.dropped == 0);
    longest_read_ns = counts.nic_uncertainty_ns > longest_read_ns ? counts.nic_uncertainty_ns : longest_read_ns;
    for (size_t i = 0; i < count; i++) {
        if (records[i].kind == RECORD_CLOCKS)
            continue;
        memcpy(&number, records[i].data, sizeof number);
        CHECK(number >= 0 && number < PROBES && !times_ns[records[i].kind][number]);
        times_ns[records[i].kind][number] = records[i].time_ns;
        sent[number / TRAIN_LENGTH / TRAINS] += records[i].kind == RECORD_SENT;
        arrived += records[i].kind == RECORD_ARRIVED;
    }
    return arrived;
}

static void check_limits(struct prober *prober, const struct destination *to)
{
    CHECK(prober_feed(prober, 0, &(struct destination){.flow = FLOWS + 1}, 1, TRAINS, trains[0], 0) == -1);
    CHECK(prober_feed(prober, 0, to, 1, TRAINS + 1, trains[0], 1) == -1 && errno == EINVAL); /* a gap */
    CHECK(prober_feed(prober, 0, to, 1, TRAINS, trains[0], QUEUE_TRAINS + 1) == -1 && errno == EINVAL);
    for (uint64_t stream = STREAMS; stream < MAX_STREAMS; stream++)
        CHECK(prober_feed(prober, stream, to, 1, 0, trains[0], 0) == 0);
    CHECK(prober_feed(prober, MAX_STREAMS, to, 1, 0, trains[0], 0) == -1 && errno == ENOSPC);
    prober_end_stream(prober, 1);
    CHECK(prober_feed(prober, MAX_STREAMS, to, 1, 0, trains[0], 0) == 0);
}

/* The ICMP error that one peer's closed port causes costs the next peer no packet. */
static void check_closed_port(int fd, struct destination *open)
{
    struct sockaddr_in closed = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct iovec part = {"x", 1};
    int other = socket(AF_INET, SOCK_DGRAM, 0);

    CHECK(bind(other, &closed, sizeof closed) == 0 && getsockname(other, &closed, &(socklen_t){sizeof closed}) == 0);
    CHECK(close(other) == 0);
    for (int turn = 0; turn < 100; turn++) {
        void *name = turn % 2 ? (void *)open->name : &closed;

        CHECK(flow_send(fd, &(struct msghdr){name, sizeof closed, &part, 1, NULL, 0, 0}) == 1);
    }
}

int main(void)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    struct destination to = {.name_size = sizeof address};
    socklen_t size = sizeof address;
    int fd = socket(AF_INET, SOCK_DGRAM, 0), sent[STREAMS] = {0}, arrived = 0, stamped = 0;

    CHECK(bind(fd, &address, size) == 0 && getsockname(fd, &address, &size) == 0);
    memcpy(to.name, &address, size);
    for (int number = 0; number < PROBES; number++)
        memcpy(trains[number / TRAIN_LENGTH] + number % TRAIN_LENGTH * PROBE_SIZE, &number, sizeof number);
    int fds[1 + FLOWS] = {-1};

    for (int flow = 1; flow <= FLOWS; flow++)
        fds[flow] = socket(AF_INET, SOCK_DGRAM, 0);
    CHECK(!prober_start(fds, 1000000, 1) && errno == EBADF);
    fds[0] = fd;
    struct prober *prober = prober_start(fds, 1000000, 1);

    CHECK(prober && close(fd) == 0);
    for (int turn = 0; arrived < PROBES; turn++) {
        CHECK(turn < 10000);
        for (int stream = 0; stream < STREAMS; stream++) {
            int first = sent[stream] / TRAIN_LENGTH, count = TRAINS - first < 50 ? TRAINS - first : 50;

            to.flow = stream ? 0 : EVERY_FLOW;
            CHECK(prober_feed(prober, stream, &to, 1, first, trains[stream * TRAINS + (count ? first : 0)], count) == 0);
        }
        /* NICs come and go while it runs, and one round waits for stamps that never come. */
        CHECK(prober_use_nics(prober, &(struct nic){if_nametoindex("lo"), STDERR_FILENO}, turn % 3 > 0, -1) == 0);
        to.asks_nic = turn == 5;
        usleep(3000);
        arrived += drain(prober, sent);
    }
    for (int number = 0; number < PROBES; number++) {
        int64_t left_ns = times_ns[RECORD_STAMPED][number], came_ns = times_ns[RECORD_ARRIVED][number];

        stamped += left_ns && came_ns;
        CHECK(!left_ns || !came_ns || (times_ns[RECORD_SENT][number] < left_ns + 250 && left_ns < came_ns + 250));
    }
    CHECK(stamped > PROBES / 2);
    CHECK(longest_read_ns == 1000);
    CHECK(prober_use_nics(prober, (struct nic[]){{1, STDERR_FILENO}, {2, -1}}, 2, -1) == -1 && errno == ENOTTY);
    CHECK(prober_use_nics(prober, NULL, MAX_NICS + 1, -1) == -1 && errno == E2BIG);
    struct pollfd alarm = {prober_alarm_fd(prober), POLLIN, 0};

    CHECK(poll(&alarm, 1, 0) == 0);
    CHECK(prober_expect(prober, &(uint32_t){7}, 1) == 0 && poll(&alarm, 1, 10000) == 1);
    CHECK(prober_expect(prober, NULL, MAX_EXPECTED + 1) == -1 && errno == E2BIG);
    check_closed_port(fds[1], &to);
    check_limits(prober, &to);
    prober_stop(prober);
    return 0;
}
