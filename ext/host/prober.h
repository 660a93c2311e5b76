/* The probe thread: sends ready-made trains, and records when probes leave and arrive. */
#ifndef HUYGENS_PROBER_H
#define HUYGENS_PROBER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "flows.h"
#include "probing/records.h"
#include "silence.h"

#define QUEUE_TRAINS 256
#define MAX_STREAMS 512
#define MAX_RECORDS 65536
#define MAX_NICS 16
#define MAX_HOPS_KEPT 256

/* The name and ancillary data of sendmsg(2). */
struct destination {
    _Alignas(8) uint8_t name[32];
    _Alignas(8) uint8_t control[96];
    size_t name_size, control_size;
    bool asks_nic; /* the ancillary data asks for a NIC's stamp, which is waited for */
    bool in_ptp;
    int flow;      /* from 0 to FLOWS, or EVERY_FLOW */
};

struct prober_counts {
    uint64_t rounds;
    uint64_t send_errors;
    uint64_t dropped; /* by this host: a full socket or a full batch */
    int64_t nic_uncertainty_ns; /* the longest read of a NIC's clock since the last drain */
};

struct nic {
    unsigned interface;
    int fd; /* of its clock */
};

struct prober;

/* Makes a SO_REUSEPORT pair deliver probes to the socket bound second, and all else to the first. */
int prober_split_port(int fd, uint32_t probe_header);

/* Starts the thread on its own duplicates of the sockets, one for each flow. Probes arrive at the first.
 * Returns NULL and sets errno on failure. */
struct prober *prober_start(const int fds[1 + FLOWS], int64_t round_ns, uint64_t seed);
void prober_stop(struct prober *prober);

/* Takes stamps from these NICs and no others, through its own duplicates of their descriptors.
 * Probes in PTP frames arrive at `ptp_fd`, unless that is -1. Returns 0, or -1 and sets errno. */
int prober_use_nics(struct prober *prober, const struct nic *nics, size_t count, int ptp_fd);

/* Queues trains numbered from `first`, in place of any queued with those numbers or later ones.
 * One leaves every `stride` rounds. Returns 0, or -1 and sets errno. */
int prober_feed(struct prober *prober, uint64_t stream, const struct destination *destination,
                unsigned stride, uint64_t first, const uint8_t *trains, size_t count);
void prober_end_stream(struct prober *prober, uint64_t stream);

/* The alarm is an eventfd, which becomes readable when the probes of an expected session stop. */
int prober_alarm_fd(const struct prober *prober);
/* Returns 0, or -1 and sets errno. */
int prober_expect(struct prober *prober, const uint32_t *sessions, size_t count);

/* Hands over the records so far. They stay valid until the next call. */
size_t prober_drain(struct prober *prober, const struct record **records, struct prober_counts *counts);
/* Likewise the routers that have answered. Returns how many. */
size_t prober_take_hops(struct prober *prober, struct hop hops[MAX_HOPS_KEPT]);

#endif
