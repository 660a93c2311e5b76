/* Asks a socket for timestamps, and finds them among a message's ancillary data. */
#ifndef HUYGENS_STAMPS_H
#define HUYGENS_STAMPS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/socket.h>

#include "clocks.h"
#include "probing/records.h"

/* Room for the stamps, an error report, and every item that can name an interface. */
#define STAMPS_CONTROL_SIZE 256

/* Each is 0 if the kernel gave none. */
struct stamps {
    int64_t software_ns, nic_ns;
    unsigned interface; /* whose clock nic_ns is on */
};

/* A NIC stamps a packet that is sent only if the message asks it to. So does the kernel, unless `every_send`.
 * Returns 0, or -1 and sets errno. */
int stamps_request(int fd, bool from_nics, bool every_send);

struct stamps stamps_in(struct msghdr *message);

/* Turns the kernel's stamps from system time to oscillator time. Each round ends with a RECORD_CLOCKS
 * that is newer than its stamps. */
void records_to_raw(struct bracket_ring *ring, struct record *records, size_t count);

#endif
