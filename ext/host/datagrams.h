/* Reads the datagrams of the message socket. */
#ifndef HUYGENS_DATAGRAMS_H
#define HUYGENS_DATAGRAMS_H

#include <arpa/inet.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DATAGRAM_BATCH 32
#define MAX_DATAGRAM_READ 1233 /* one more than any valid datagram has, without its padding */

/* Its ends are as in protocol.address.Route. */
struct datagram {
    size_t size;
    uint8_t data[MAX_DATAGRAM_READ];
    char local[INET6_ADDRSTRLEN], remote[INET6_ADDRSTRLEN];
    unsigned port, interface;
};

/* Never blocks. Returns how many there were. */
size_t datagrams_receive(int fd, struct datagram datagrams[DATAGRAM_BATCH]);

#endif
