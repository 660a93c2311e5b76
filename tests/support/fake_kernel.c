/* LD_PRELOAD library: gives a process clocks of its own, and a kernel that misbehaves on request.
 *
 * $FAKE_KERNEL names a file that fake_kernel.py keeps writing to. No real clock is ever changed.
 */
#include "fake_kernel.h"

#include <fcntl.h>
#include <math.h>
#include <netdb.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#define MAX_HELD 4096

volatile struct plan *plan;

__attribute__((constructor(101))) static void attach(void)
{
    struct stat file;
    const char *path = getenv("FAKE_KERNEL");
    int fd = plan || !path ? -1 : open(path, O_RDWR | O_CLOEXEC);

    if (fd >= 0 && fstat(fd, &file) == 0)
        plan = mmap(NULL, (size_t)file.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (!plan || plan == MAP_FAILED)
        abort();
    if (fd >= 0)
        close(fd);
}

static int64_t course_ns(const volatile struct course *course, int64_t true_ns, int of_system_clock)
{
    const volatile struct change *change = &course->changes[course->count - 1];

    while (change > course->changes && change->from_ns > true_ns)
        change--;
    int64_t gained_ns = change->offset_ns + (int64_t)(change->rate * (double)(true_ns - change->from_ns));

    return change->jump_ns + (of_system_clock ? gained_ns : 0);
}

static int64_t error_ns(int64_t true_ns, int of_system_clock)
{
    double place = fmin(fmax((double)(true_ns - plan->first_ns) / (double)plan->grid_ns, 0), (double)plan->points - 1.001);
    int64_t point = (int64_t)place;
    double phase = plan->wander_ns[point] + (place - (double)point) * (plan->wander_ns[point + 1] - plan->wander_ns[point]);

    return (int64_t)phase + course_ns(&plan->by_test, true_ns, of_system_clock) +
           course_ns(&plan->by_host, true_ns, of_system_clock);
}

int64_t true_now_ns(void)
{
    struct timespec now;

    NEXT(clock_gettime)(CLOCK_REALTIME, &now);
    return now.tv_sec * GIGA + now.tv_nsec;
}

int64_t system_at(int64_t true_ns)
{
    return true_ns + error_ns(true_ns, 1);
}

static void bend(struct timespec *time, int of_system_clock)
{
    int64_t ns = time->tv_sec * GIGA + time->tv_nsec;

    ns += error_ns(of_system_clock ? ns : ns + plan->epoch_ns, of_system_clock);
    time->tv_sec = ns / GIGA;
    time->tv_nsec = ns % GIGA;
}

int clock_gettime(clockid_t clock, struct timespec *time)
{
    int result = NEXT(clock_gettime)(clock, time);

    if (!plan)
        attach();
    if (clock == CLOCK_REALTIME || clock == CLOCK_REALTIME_COARSE || clock == CLOCK_MONOTONIC_RAW)
        bend(time, clock != CLOCK_MONOTONIC_RAW);
    return result;
}

int gettimeofday(struct timeval *restrict time, void *restrict zone __attribute__((unused)))
{
    struct timespec now;

    clock_gettime(CLOCK_REALTIME, &now);
    TIMESPEC_TO_TIMEVAL(time, &now);
    return 0;
}

static void bend_stamps(struct msghdr *message)
{
    for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR(message, item)) {
        struct timespec *stamp = (struct timespec *)CMSG_DATA(item);

        if (item->cmsg_level == SOL_SOCKET && (item->cmsg_type == SO_TIMESTAMPING || item->cmsg_type == SO_TIMESTAMPNS))
            if (stamp->tv_sec)
                bend(stamp, 1);
    }
}

ssize_t recvmsg(int fd, struct msghdr *message, int flags)
{
    ssize_t size = NEXT(recvmsg)(fd, message, flags);

    if (size >= 0)
        bend_stamps(message);
    return size;
}

static int chance(int64_t percent)
{
    return percent && random() % 100 < percent;
}

static int64_t monotonic_ms(void)
{
    struct timespec now;

    NEXT(clock_gettime)(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Transmit stamps go through this pool, from which some never come back and others come back late. */
static struct held {
    int64_t due_ms;
    size_t size, control_size;
    char frame[FRAME_SIZE], control[CONTROL_SIZE];
} held[MAX_HELD];
static int held_count;

static int unreliable_stamps(int fd, struct mmsghdr *messages, unsigned room)
{
    unsigned count = 0;

    while (held_count < MAX_HELD) {
        struct held *stamp = &held[held_count];
        struct iovec part = {stamp->frame, sizeof stamp->frame};
        struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1, .msg_control = stamp->control,
                                 .msg_controllen = sizeof stamp->control};
        ssize_t size = recvmsg(fd, &message, MSG_ERRQUEUE | MSG_DONTWAIT);

        if (size < 0)
            break;
        stamp->size = (size_t)size;
        stamp->control_size = message.msg_controllen;
        stamp->due_ms = monotonic_ms() + random() % (plan->stamps_late_ms + 1);
        held_count += !chance(plan->stamps_lost_percent);
    }
    for (int i = held_count - 1; i >= 0 && count < room; i--) {
        struct msghdr *message = &messages[count].msg_hdr;

        if (held[i].due_ms > monotonic_ms())
            continue;
        memcpy(message->msg_iov->iov_base, held[i].frame, messages[count++].msg_len = (unsigned)held[i].size);
        memcpy(message->msg_control, held[i].control, message->msg_controllen = held[i].control_size);
        held[i] = held[--held_count];
    }
    errno = EAGAIN;
    return count ? (int)count : -1;
}

int recvmmsg(int fd, struct mmsghdr *messages, unsigned room, int flags, struct timespec *timeout)
{
    if ((flags & MSG_ERRQUEUE) && (plan->stamps_lost_percent || plan->stamps_late_ms || held_count))
        return unreliable_stamps(fd, messages, room);
    int count = NEXT(recvmmsg)(fd, messages, room, flags, timeout);

    if (plan->nic.present || plan->nic.software_late_ns || plan->nic.no_software_transmit)
        count = nic_receives(fd, messages, count, room, flags);
    for (int i = 0; i < count; i++)
        bend_stamps(&messages[i].msg_hdr);
    return count;
}

int refuse(int error)
{
    errno = error;
    return -1;
}

ssize_t sendmsg(int fd, const struct msghdr *message, int flags)
{
    if (message->msg_iovlen && message->msg_iov[message->msg_iovlen - 1].iov_len == PROBE_SIZE) {
        while (plan->sends_hang)
            usleep(10000);
        if (chance(plan->sends_failing_percent))
            return refuse(ENOBUFS);
        nic_sends(message);
    }
    return NEXT(sendmsg)(fd, message, flags);
}

int socket(int family, int type, int protocol)
{
    return plan->no_ipv6 && family == AF_INET6 ? refuse(EAFNOSUPPORT) : NEXT(socket)(family, type, protocol);
}

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints, struct addrinfo **result)
{
    char address[sizeof plan->address_of_test_name];

    if (!name || strcmp(name, "coordinator.test"))
        return NEXT(getaddrinfo)(name, service, hints, result);
    memcpy(address, (const char *)plan->address_of_test_name, sizeof address);
    while (!strcmp(address, "hang"))
        sleep(1);
    return address[0] ? NEXT(getaddrinfo)(address, service, hints, result) : EAI_NONAME;
}
