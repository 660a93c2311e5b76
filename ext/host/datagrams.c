#define _GNU_SOURCE
#include "datagrams.h"

#include <netinet/in.h>
#include <string.h>
#include <sys/socket.h>

union address {
    struct sockaddr_in four;
    struct sockaddr_in6 six;
};

/* Several times quicker than inet_ntop, which a coordinator would call twice for each report. */
static void write_ipv4(const void *address, char *text)
{
    for (const uint8_t *part = address, *end = part + 4; part < end; part++) {
        if (*part >= 100)
            *text++ = (char)('0' + *part / 100);
        if (*part >= 10)
            *text++ = (char)('0' + *part / 10 % 10);
        *text++ = (char)('0' + *part % 10);
        *text++ = part + 1 < end ? '.' : '\0';
    }
}

static void write_ipv6(const struct in6_addr *address, char *text)
{
    if (IN6_IS_ADDR_V4MAPPED(address))
        write_ipv4(address->s6_addr + 12, text);
    else
        inet_ntop(AF_INET6, address, text, INET6_ADDRSTRLEN);
}

/* False for a datagram that came before the socket was set up to say where to. */
static bool read_ends(const struct msghdr *message, struct datagram *datagram)
{
    const struct cmsghdr *item = CMSG_FIRSTHDR(message);
    const union address *source = message->msg_name;
    struct in6_pktinfo six;
    struct in_pktinfo four;

    datagram->port = ntohs(source->four.sin_port);
    datagram->interface = 0;
    if (item && item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_PKTINFO) {
        memcpy(&six, CMSG_DATA(item), sizeof six);
        write_ipv6(&six.ipi6_addr, datagram->local);
        write_ipv6(&source->six.sin6_addr, datagram->remote);
        if (IN6_IS_ADDR_LINKLOCAL(&six.ipi6_addr) || IN6_IS_ADDR_LINKLOCAL(&source->six.sin6_addr))
            datagram->interface = six.ipi6_ifindex;
        return true;
    }
    if (item && item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_PKTINFO) {
        memcpy(&four, CMSG_DATA(item), sizeof four);
        write_ipv4(&four.ipi_spec_dst, datagram->local);
        write_ipv4(&source->four.sin_addr, datagram->remote);
        return true;
    }
    return false;
}

size_t datagrams_receive(int fd, struct datagram datagrams[DATAGRAM_BATCH])
{
    _Alignas(struct cmsghdr) uint8_t controls[DATAGRAM_BATCH][CMSG_SPACE(sizeof(struct in6_pktinfo))];
    union address sources[DATAGRAM_BATCH];
    struct iovec parts[DATAGRAM_BATCH];
    struct mmsghdr messages[DATAGRAM_BATCH];
    size_t kept = 0;

    for (int i = 0; i < DATAGRAM_BATCH; i++) {
        parts[i] = (struct iovec){datagrams[i].data, MAX_DATAGRAM_READ};
        messages[i].msg_hdr = (struct msghdr){.msg_name = &sources[i], .msg_namelen = sizeof *sources,
                                              .msg_iov = &parts[i], .msg_iovlen = 1, .msg_control = controls[i],
                                              .msg_controllen = sizeof *controls};
    }
    int count = recvmmsg(fd, messages, DATAGRAM_BATCH, MSG_DONTWAIT, NULL);

    for (int i = 0; i < count; i++) {
        datagrams[i].size = messages[i].msg_len;
        if (read_ends(&messages[i].msg_hdr, &datagrams[i]) && kept++ != (size_t)i)
            datagrams[kept - 1] = datagrams[i];
    }
    return kept;
}
