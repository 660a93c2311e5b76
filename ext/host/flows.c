#define _GNU_SOURCE
#include "flows.h"

#include <errno.h>
#include <netinet/icmp6.h>
#include <netinet/in.h>
#include <netinet/ip_icmp.h>
#include <string.h>
#include <time.h>

#include <linux/errqueue.h>
#include <linux/filter.h>

/* Each ICMP error fails one send, and so can each that another thread takes from the queue meanwhile. */
#define SEND_TRIES 8

int flow_prepare(int fd)
{
    /* Datagrams that nobody reads would fill the buffer that the error queue needs. */
    struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
    int on = 1, family;

    if (getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &(socklen_t){sizeof family}) ||
        setsockopt(fd, SOL_SOCKET, SO_ATTACH_FILTER, &(struct sock_fprog){1, &drop}, sizeof(struct sock_fprog)) ||
        setsockopt(fd, IPPROTO_IP, IP_RECVERR, &on, sizeof on))
        return -1;
    return family == AF_INET6 ? setsockopt(fd, IPPROTO_IPV6, IPV6_RECVERR, &on, sizeof on) : 0;
}

ssize_t flow_send(int fd, const struct msghdr *message)
{
    ssize_t sent;
    int tries = 0;

    do
        sent = sendmsg(fd, message, MSG_DONTWAIT);
    while (sent < 0 && errno != ENOBUFS && errno != EAGAIN && ++tries < SEND_TRIES);
    return sent;
}

static void copy_address(uint8_t *to, const void *name, size_t size)
{
    struct sockaddr_in6 six = {0};
    struct sockaddr_in four;

    memcpy(&six, name, size < sizeof six ? size : sizeof six);
    if (six.sin6_family == AF_INET) {
        memcpy(&four, &six, sizeof four);
        six.sin6_addr = (struct in6_addr){.s6_addr = {[10] = 0xff, 0xff}};
        memcpy(six.sin6_addr.s6_addr + 12, &four.sin_addr, sizeof four.sin_addr);
    }
    memcpy(to, &six.sin6_addr, sizeof six.sin6_addr);
}

enum flow_error flow_error_in(struct msghdr *message, struct hop *hop)
{
    for (struct cmsghdr *item = CMSG_FIRSTHDR(message); item; item = CMSG_NXTHDR(message, item)) {
        struct sock_extended_err error;
        bool is_error = (item->cmsg_level == IPPROTO_IP && item->cmsg_type == IP_RECVERR) ||
                        (item->cmsg_level == IPPROTO_IPV6 && item->cmsg_type == IPV6_RECVERR);

        if (!is_error || item->cmsg_len < CMSG_LEN(sizeof error))
            continue;
        memcpy(&error, CMSG_DATA(item), sizeof error);
        if (error.ee_origin == SO_EE_ORIGIN_TIMESTAMPING)
            return FLOW_STAMP;
        bool has_expired = (error.ee_origin == SO_EE_ORIGIN_ICMP && error.ee_type == ICMP_TIME_EXCEEDED) ||
                           (error.ee_origin == SO_EE_ORIGIN_ICMP6 && error.ee_type == ICMP6_TIME_EXCEEDED);

        /* Code 1 is a fragment that timed out. */
        if (!has_expired || error.ee_code)
            return FLOW_OTHER;
        copy_address(hop->destination, message->msg_name, message->msg_namelen);
        copy_address(hop->router, CMSG_DATA(item) + sizeof error, item->cmsg_len - CMSG_LEN(sizeof error));
        return FLOW_HOP;
    }
    return FLOW_OTHER;
}
