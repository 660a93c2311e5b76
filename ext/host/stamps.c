#define _GNU_SOURCE
#include "stamps.h"

#include <netinet/in.h>
#include <string.h>
#include <time.h>

#include <linux/net_tstamp.h>

#define SOFTWARE (SOF_TIMESTAMPING_SOFTWARE | SOF_TIMESTAMPING_RX_SOFTWARE)
/* Any NIC that another program has switched on may stamp, so each stamp has to name its interface. */
#define FROM_NICS                                                                                   \
    (SOF_TIMESTAMPING_RAW_HARDWARE | SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_OPT_TX_SWHW | \
     SOF_TIMESTAMPING_OPT_CMSG | SOF_TIMESTAMPING_OPT_PKTINFO)

int stamps_request(int fd, bool from_nics, bool every_send)
{
    int flags = SOFTWARE | (from_nics ? FROM_NICS : 0) | (every_send ? SOF_TIMESTAMPING_TX_SOFTWARE : 0);
    int on = from_nics, family;
    socklen_t size = sizeof family;

    if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &size) ||
        setsockopt(fd, SOL_SOCKET, SO_TIMESTAMPING, &flags, sizeof flags))
        return -1;
    return family == AF_INET6 ? setsockopt(fd, IPPROTO_IPV6, IPV6_RECVPKTINFO, &on, sizeof on)
                              : setsockopt(fd, IPPROTO_IP, IP_PKTINFO, &on, sizeof on);
}

static bool take(const struct cmsghdr *item, int level, int type, void *data, size_t size)
{
    if (item->cmsg_level != level || item->cmsg_type != type || item->cmsg_len < CMSG_LEN(size))
        return false;
    memcpy(data, CMSG_DATA(item), size);
    return true;
}

struct stamps stamps_in(struct msghdr *message)
{
    struct timespec times[3] = {0}; /* software, unused, hardware */
    struct scm_ts_pktinfo port = {0};
    struct in_pktinfo four = {0};
    struct in6_pktinfo six = {0};

    for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR(message, item))
        (void)(take(item, SOL_SOCKET, SCM_TIMESTAMPING, times, sizeof times) ||
               take(item, SOL_SOCKET, SCM_TIMESTAMPING_PKTINFO, &port, sizeof port) ||
               take(item, IPPROTO_IP, IP_PKTINFO, &four, sizeof four) ||
               take(item, IPPROTO_IPV6, IPV6_PKTINFO, &six, sizeof six));
    /* For an arrival under a VLAN or a bond, only the first of these names the port itself. */
    unsigned interface = port.if_index ? port.if_index : six.ipi6_ifindex ? six.ipi6_ifindex : (unsigned)four.ipi_ifindex;

    return (struct stamps){times[0].tv_sec * NS_PER_S + times[0].tv_nsec,
                           times[2].tv_sec * NS_PER_S + times[2].tv_nsec, interface};
}

void records_to_raw(struct bracket_ring *ring, struct record *records, size_t count)
{
    for (size_t first = 0, last = 0; last < count; last++) {
        int64_t reading[2];

        if (records[last].kind != RECORD_CLOCKS)
            continue;
        memcpy(reading, records[last].data, sizeof reading);
        bracket_ring_add(ring, (struct bracket){records[last].time_ns, reading[0], reading[1]});
        for (; first < last; first++)
            if (records[first].kind != RECORD_SENT && records[first].kind != RECORD_CLOCKS)
                records[first].time_ns = bracket_ring_to_raw(ring, records[first].time_ns);
    }
}
