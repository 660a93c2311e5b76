/* The sockets of a host's other source ports, and the ICMP errors that come back to them. */
#ifndef HUYGENS_FLOWS_H
#define HUYGENS_FLOWS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "probing/probe.h"

#define EVERY_FLOW (-1) /* as in core/protocol/wire.py */

/* A router at which a packet's TTL ran out. IPv4 addresses are mapped. */
struct hop {
    uint8_t flow, destination[16], router[16];
};

enum flow_error {
    FLOW_STAMP, /* a transmit stamp, which shares the error queue */
    FLOW_HOP,
    FLOW_OTHER,
};

/* Makes a socket take ICMP errors, and no datagrams. Returns 0, or -1 and sets errno. */
int flow_prepare(int fd);

/* As sendmsg(2), but an ICMP error about an earlier packet does not cost this one. */
ssize_t flow_send(int fd, const struct msghdr *message);

/* Sorts a message from the error queue, and for FLOW_HOP fills in the two addresses. */
enum flow_error flow_error_in(struct msghdr *message, struct hop *hop);

#endif
