/* Makes the loopback interface a NIC with hardware stamps and a clock, as the kernel's timestamping.rst
 * and ptp_clock.h describe one. Its stamps are the real kernel's, restated on that clock. */
#include "fake_kernel.h"

#include <fcntl.h>
#include <net/if.h>
#include <netinet/in.h>
#include <poll.h>
#include <stdarg.h>
#include <string.h>
#include <sys/ioctl.h>

#include <linux/ethtool.h>
#include <linux/net_tstamp.h>
#include <linux/ptp_clock.h>
#include <linux/sockios.h>

#define CLOCK_INDEX 77
#define CLOCK_PATH "/dev/ptp77"
#define STAMP_TAKES_NS 150000
#define MAX_PENDING 1024
enum { PRECISE = 1, EXTENDED = 2, BASIC = 4 };

static int64_t nic_at(int64_t true_ns)
{
    return plan->nic.clock_ns + true_ns - plan->first_ns + (true_ns - plan->first_ns) * plan->nic.clock_ppm / 1000000;
}

static struct ptp_clock_time ptp_time(int64_t ns)
{
    return (struct ptp_clock_time){ns / GIGA, (uint32_t)(ns % GIGA), 0};
}

/* The NIC is read at the very start of the delay, which is the worst case for taking the middle. */
static void read_clocks(struct ptp_clock_time *times, int64_t true_ns)
{
    times[0] = ptp_time(system_at(true_ns));
    times[1] = ptp_time(nic_at(true_ns));
    times[2] = ptp_time(system_at(true_ns + plan->nic.read_delay_ns));
}

static int read_clock(int method, void *argument)
{
    struct ptp_sys_offset_precise *precise = argument;
    struct ptp_sys_offset_extended *extended = argument;
    struct ptp_sys_offset *basic = argument;
    int64_t now_ns = true_now_ns();

    if (!(plan->nic.methods & method))
        return refuse(EOPNOTSUPP);
    if (method != PRECISE && (basic->n_samples > PTP_MAX_SAMPLES || basic->rsv[0] || basic->rsv[1] || basic->rsv[2]))
        return refuse(EINVAL);
    if (method == PRECISE)
        *precise = (struct ptp_sys_offset_precise){.device = ptp_time(nic_at(now_ns)),
                                                   .sys_realtime = ptp_time(system_at(now_ns))};
    for (unsigned i = 0; method != PRECISE && i < basic->n_samples; i++)
        read_clocks(method == EXTENDED ? extended->ts[i] : &basic->ts[2 * i], now_ns + i * plan->nic.read_delay_ns);
    while (method != PRECISE && true_now_ns() < now_ns + basic->n_samples * plan->nic.read_delay_ns)
        ;
    plan->nic.method_used = method;
    return 0;
}

static int configure(unsigned long request, struct hwtstamp_config *setting)
{
    if (request == SIOCSHWTSTAMP) {
        if (plan->nic.setting_denied)
            return refuse(EPERM);
        if (!(plan->nic.receive_filters >> setting->rx_filter & 1))
            return refuse(ERANGE);
        plan->nic.transmit_type = setting->tx_type;
        plan->nic.receive_filter = setting->rx_filter;
        plan->nic.settings_made++;
    }
    *setting = (struct hwtstamp_config){0, (int)plan->nic.transmit_type, (int)plan->nic.receive_filter};
    return 0;
}

/* Changes what the real driver has told ethtool. */
static int describe(void *answer, int result)
{
    struct ethtool_ts_info *info = answer;

    if (info->cmd == ETHTOOL_GCOALESCE && plan->nic.moderation_us) {
        *(struct ethtool_coalesce *)answer = (struct ethtool_coalesce){
            .rx_coalesce_usecs = plan->nic.moderation_us, .use_adaptive_rx_coalesce = plan->nic.adaptive};
        return 0;
    }
    if (info->cmd == ETHTOOL_GDRVINFO && *plan->nic.driver) {
        *(struct ethtool_drvinfo *)answer = (struct ethtool_drvinfo){0};
        memcpy(((struct ethtool_drvinfo *)answer)->driver, (char *)plan->nic.driver, sizeof plan->nic.driver);
        return 0;
    }
    if (info->cmd == ETHTOOL_GET_TS_INFO && plan->nic.no_software_transmit)
        info->so_timestamping &= ~SOF_TIMESTAMPING_TX_SOFTWARE;
    if (info->cmd == ETHTOOL_GET_TS_INFO && plan->nic.present) {
        info->so_timestamping |= SOF_TIMESTAMPING_TX_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE;
        info->phc_index = CLOCK_INDEX;
        info->tx_types = 1 << HWTSTAMP_TX_OFF | 1 << HWTSTAMP_TX_ON | 1 << HWTSTAMP_TX_ONESTEP_SYNC;
        info->rx_filters = (uint32_t)plan->nic.receive_filters;
    }
    return result;
}

int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;

    va_start(rest, request);
    struct ifreq *argument = va_arg(rest, struct ifreq *);

    va_end(rest);
    if (request == PTP_SYS_OFFSET_PRECISE || request == PTP_SYS_OFFSET_EXTENDED || request == PTP_SYS_OFFSET)
        return read_clock(request == PTP_SYS_OFFSET ? BASIC : request == PTP_SYS_OFFSET_PRECISE ? PRECISE : EXTENDED, argument);
    if (request == SIOCSHWTSTAMP || request == SIOCGHWTSTAMP)
        return plan->nic.present && !strcmp(argument->ifr_name, "lo") ? configure(request, (void *)argument->ifr_data)
                                                                      : refuse(EOPNOTSUPP);
    int result = NEXT(ioctl)(fd, request, argument);

    return request == SIOCETHTOOL && !strcmp(argument->ifr_name, "lo") ? describe(argument->ifr_data, result) : result;
}

int open64(const char *path, int flags, ...)
{
    va_list rest;

    va_start(rest, flags);
    mode_t mode = flags & (O_CREAT | __O_TMPFILE) ? va_arg(rest, mode_t) : 0;

    va_end(rest);
    return NEXT(open64)(strcmp(path, CLOCK_PATH) ? path : "/dev/null", flags, mode);
}

static void *item_of(const struct msghdr *message, int level, int type)
{
    for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR((struct msghdr *)message, item))
        if (item->cmsg_level == level && item->cmsg_type == type)
            return CMSG_DATA(item);
    return NULL;
}

/* Transmit stamps that the NIC has yet to hand over, oldest first. The kernel's own stamp fills each in. */
static struct pending {
    int64_t due_ns;
    size_t size, control_size;
    char probe[PROBE_SIZE], frame[FRAME_SIZE], control[CONTROL_SIZE];
} pending[MAX_PENDING];
static unsigned first_pending, end_pending;

void nic_sends(const struct msghdr *message)
{
    static int64_t busy_until_ns;
    uint32_t *flags = item_of(message, SOL_SOCKET, SO_TIMESTAMPING);

    if (!flags || !(*flags & SOF_TIMESTAMPING_TX_HARDWARE) || !plan->nic.transmit_type || plan->nic.transmit_dead)
        return;
    if ((plan->nic.one_at_a_time && true_now_ns() < busy_until_ns) || end_pending - first_pending == MAX_PENDING) {
        plan->nic.stamps_skipped++;
        return;
    }
    struct pending *stamp = &pending[end_pending++ % MAX_PENDING];

    *stamp = (struct pending){.due_ns = busy_until_ns = true_now_ns() + STAMP_TAKES_NS};
    memcpy(stamp->probe, message->msg_iov[message->msg_iovlen - 1].iov_base, PROBE_SIZE);
}

int ppoll(struct pollfd *fds, nfds_t count, const struct timespec *timeout, const sigset_t *mask)
{
    int64_t left_ns = pending[first_pending % MAX_PENDING].due_ns - true_now_ns();
    struct timespec until_due = {0, left_ns > 0 ? left_ns : 0};

    if (first_pending != end_pending && timeout && left_ns < timeout->tv_sec * GIGA + timeout->tv_nsec)
        timeout = &until_due;
    return NEXT(ppoll)(fds, count, timeout, mask);
}

static struct timespec timespec_of(int64_t ns)
{
    return (struct timespec){ns / GIGA, ns % GIGA};
}

static void add_nic_stamp(struct msghdr *message, struct timespec *times)
{
    struct in_pktinfo *four = item_of(message, IPPROTO_IP, IP_PKTINFO);
    struct in6_pktinfo *six = item_of(message, IPPROTO_IPV6, IPV6_PKTINFO);

    times[2] = timespec_of(nic_at(times[0].tv_sec * GIGA + times[0].tv_nsec));
    if (four)
        four->ipi_ifindex += (int)plan->nic.other_interface;
    if (six)
        six->ipi6_ifindex += (unsigned)plan->nic.other_interface;
}

/* Returns whether the socket gets the kernel's own stamp as well. */
static int hold_transmit_stamp(struct mmsghdr *looped, int options)
{
    struct msghdr *message = &looped->msg_hdr;
    const char *probe = (char *)message->msg_iov->iov_base + looped->msg_len - PROBE_SIZE;

    for (unsigned i = first_pending; i != end_pending; i++) {
        struct pending *stamp = &pending[i % MAX_PENDING];

        if (!memcmp(stamp->probe, probe, PROBE_SIZE)) {
            memcpy(stamp->frame, message->msg_iov->iov_base, stamp->size = looped->msg_len);
            memcpy(stamp->control, message->msg_control, stamp->control_size = message->msg_controllen);
            return options & SOF_TIMESTAMPING_OPT_TX_SWHW && !plan->nic.no_software_transmit;
        }
    }
    return !plan->nic.no_software_transmit;
}

static int passes_filter(int fd, const struct mmsghdr *arrival)
{
    const uint8_t *data = arrival->msg_hdr.msg_iov->iov_base;
    struct sockaddr_in6 name = {0}; /* the port is at the same place in both families */

    getsockname(fd, (struct sockaddr *)&name, &(socklen_t){sizeof name});
    int is_event = ntohs(name.sin6_port) == 319 && arrival->msg_len >= 44 && (data[0] & 15) < 4 && (data[1] & 15) == 2 &&
                   (unsigned)(data[2] << 8 | data[3]) == arrival->msg_len;

    return plan->nic.receive_filter == HWTSTAMP_FILTER_ALL ||
           (plan->nic.receive_filter == HWTSTAMP_FILTER_PTP_V2_EVENT && is_event);
}

int nic_receives(int fd, struct mmsghdr *messages, int count, unsigned room, int flags)
{
    int options = 0, drained = count < (int)room;

    getsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &options, &(socklen_t){sizeof options});
    for (int i = 0; i < count; i++) {
        struct timespec *times = item_of(&messages[i].msg_hdr, SOL_SOCKET, SCM_TIMESTAMPING);

        if (times && flags & MSG_ERRQUEUE) {
            if (!hold_transmit_stamp(&messages[i], options))
                messages[i].msg_len = 0;
        } else if (times) {
            if (passes_filter(fd, &messages[i]) && options & SOF_TIMESTAMPING_RAW_HARDWARE)
                add_nic_stamp(&messages[i].msg_hdr, times);
            times[0] = timespec_of(times[0].tv_sec * GIGA + times[0].tv_nsec + plan->nic.software_late_ns);
        }
    }
    while (flags & MSG_ERRQUEUE && drained && count < (int)room && first_pending != end_pending &&
           pending[first_pending % MAX_PENDING].due_ns <= true_now_ns()) {
        struct pending *stamp = &pending[first_pending++ % MAX_PENDING];

        if (!stamp->size || !(options & SOF_TIMESTAMPING_RAW_HARDWARE))
            continue;
        struct mmsghdr *looped = &messages[count = count < 0 ? 0 : count];

        memcpy(looped->msg_hdr.msg_iov->iov_base, stamp->frame, looped->msg_len = (unsigned)stamp->size);
        memcpy(looped->msg_hdr.msg_control, stamp->control, looped->msg_hdr.msg_controllen = stamp->control_size);
        struct timespec *times = item_of(&looped->msg_hdr, SOL_SOCKET, SCM_TIMESTAMPING);

        add_nic_stamp(&looped->msg_hdr, times);
        times[0] = (struct timespec){0};
        count++;
    }
    return count;
}
