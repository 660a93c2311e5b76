/* The loss and the queue of each flow from one peer. A sweep is one probe on each. Here flows count from 0. */
#ifndef HUYGENS_FLOW_RECEIVER_H
#define HUYGENS_FLOW_RECEIVER_H

#include "column.h"
#include "order.h"
#include "numbers.h"
#include "records.h"

#define FLOW_LATE_NS 100000000 /* beyond its turn, before a probe is missed */
#define KEPT_SWEEPS 20         /* ten seconds, like the figures of a path */
#define KEPT_REPORTS 8         /* in which a queue is counted; longer than a burst of traffic */
#define SHOWN_QUEUE_NS 100000  /* less may be the sender's system call */
#define LONG_PATH_NS 500000    /* routes that are longer may differ by more than a queue does */
#define TROUBLED_MISSED 2      /* probes in a row, or as many lost: the flow is then traced again */
#define MAX_QUEUE_MS 60000     /* what a report can hold */
#define FLOW_SLOTS (32 * FLOWS)

struct flow {
    int64_t last, heard_ns; /* its last arrival */
    int missed;             /* in a row, up to now */
    unsigned queued;        /* a bit for each report */
    double queue_ms, floor_ns;
    struct recent delays_ns; /* the least of each report */
};

/* It lasts for one stream. */
struct flow_receiver {
    int64_t start, announced, announced_ns, sweep_ns;
    int64_t newest, floor; /* nothing up to the floor is counted */
    struct flow flows[FLOWS];
    size_t sweep_count;
    uint16_t sweeps[KEPT_SWEEPS]; /* a bit for each flow that lost its probe */
    struct stamp sent[FLOW_SLOTS], arrived[FLOW_SLOTS];
};

/* Gives the probes their delays, and says what is a queue: as detector.delay.Scale and queue_limit_ns. */
struct delay_scale {
    struct line own, theirs;
    int64_t empty_ns;
    double min_excess_ns, excess_share;
};

/* Since the last report, as a row of rows.FLOW_COUNTS. */
struct flow_counts {
    uint8_t sweeps, lost[FLOWS], missed[FLOWS], queued[FLOWS];
    bool is_calm;
};

void flows_init(struct flow_receiver *receiver, int64_t now_ns, int64_t next_sequence);
void flows_announce(struct flow_receiver *receiver, int64_t now_ns, int64_t next_sequence, int64_t sweep_ns,
                    const struct column *sent);
/* Returns the round that collected the last new one, or -1 if none is new. */
int64_t flows_arrive(struct flow_receiver *receiver, int64_t now_ns, const struct arrival *arrivals, size_t count);
/* Whatever is missing up to now was not the path's doing. */
void flows_excuse(struct flow_receiver *receiver, int64_t now_ns);
/* Call once a second. `scale` may be NULL. False if no flow arrives while the daemon's own port does, as
 * through NAT. */
bool flows_close(struct flow_receiver *receiver, int64_t now_ns, const struct delay_scale *scale, bool is_silent,
                 struct flow_counts *counts);

/* In the kept sweeps. */
int flows_lost(const struct flow_receiver *receiver, int flow);
bool flows_is_troubled(const struct flow_receiver *receiver, int flow);

#endif
