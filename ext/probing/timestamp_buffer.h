/* Matches the two timestamps of each probe in one direction, however late either comes. */
#ifndef HUYGENS_TIMESTAMP_BUFFER_H
#define HUYGENS_TIMESTAMP_BUFFER_H

#include "column.h"
#include "records.h"

#define KEPT_PROBES (KEPT_TRAINS * TRAIN_LENGTH)

/* What a probe can be waiting for. */
enum pending { UNREPORTED, UNTAKEN, UNPAIRED, PENDING_KINDS };

struct timestamp_buffer {
    bool is_outbound;
    int64_t first, next;           /* all probes before `next` have been sent */
    int64_t oldest[PENDING_KINDS]; /* no earlier probe is waiting for that */
    struct slot {
        struct probe probe; /* 0 until it is known; negative if a step of the system clock hid when it arrived */
        int64_t called_ns;  /* just before the system call that sent it */
        bool is_unreported, is_taken, is_paired;
    } slots[KEPT_PROBES];
};

struct departure_counts {
    int kernel_stamps, nic_stamps;
    int64_t wait_ns; /* the median from a system call to its stamp; negative if unknown */
};

struct arrival_counts {
    int fresh, replays, nic_stamps;
    int late;      /* of the fresh: numbered before `counted` */
    int cut_short; /* how many more were the first probes of trains than the last */
    int gaps;      /* in their numbers */
    int64_t round; /* that collected the highest number */
};

void buffer_init(struct timestamp_buffer *buffer, int64_t first_sequence, bool is_outbound);
void buffer_reach(struct timestamp_buffer *buffer, int64_t next_sequence);

/* This host's own records. `kind` is the one that gives send times. Arrivals from `end` on are ignored. */
struct departure_counts buffer_note_departures(struct timestamp_buffer *buffer, const struct departure *departures,
                                               size_t count, enum record_kind kind);
struct arrival_counts buffer_note_arrivals(struct timestamp_buffer *buffer, const struct arrival *arrivals,
                                           size_t count, int64_t end, int64_t counted, bool by_nics);

/* The peer's stamps. Returns how many arrivals are new, and tells if any is beyond `next`. */
int buffer_note_column(struct timestamp_buffer *buffer, const struct column *column, bool *has_early);

int buffer_arrivals_from(const struct timestamp_buffer *buffer, int64_t sequence);

/* Each gives what has come since its last call, in order: this host's stamps, the probes that have both, and
 * the coded pairs among the probes that were taken. */
size_t buffer_take_unreported(struct timestamp_buffer *buffer, struct stamp stamps[KEPT_PROBES]);
size_t buffer_take_probes(struct timestamp_buffer *buffer, struct numbered_probe probes[KEPT_PROBES]);
void buffer_take_pairs(struct timestamp_buffer *buffer, struct pairs *pairs);

/* Nothing sent so far will be taken: one of the clocks has jumped. */
void buffer_discard(struct timestamp_buffer *buffer);

#endif
