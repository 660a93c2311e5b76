/* Probes: as they are on the wire, and once they have both their stamps. As in core/protocol/wire.py. */
#ifndef HUYGENS_PROBE_H
#define HUYGENS_PROBE_H

#include <stddef.h>
#include <stdint.h>

#define PROBE_SIZE 32
#define TAG_SIZE 16
#define TRAIN_LENGTH 3
#define TRAIN_SIZE (PROBE_SIZE * TRAIN_LENGTH)
#define STREAM_SPAN ((int64_t)TRAIN_LENGTH << 36)
#define FLOWS 16 /* besides flow 0, the daemon's own port */
#define FIRST_FLOW_SEQUENCE (STREAM_SPAN << 23)
#define KEPT_TRAINS 256 /* of each stream: five seconds' worth */

/* Its integers are big-endian. */
struct wire_probe {
    uint8_t header[4];
    uint32_t session;
    uint64_t sequence;
    uint8_t tag[TAG_SIZE];
};

_Static_assert(sizeof(struct wire_probe) == PROBE_SIZE, "a probe has no padding");

/* Each time is on the clock that took it. */
struct probe {
    int64_t sent_ns, arrived_ns;
};

static inline int64_t transit_ns(struct probe probe)
{
    return probe.arrived_ns - probe.sent_ns;
}

struct numbered_probe {
    struct probe probe;
    int64_t sequence;
};

/* A coded pair, and the probe before it; or its own first, if that one was lost. */
struct pair {
    struct probe lead, first, second;
};

struct pairs {
    size_t count;
    struct pair at[KEPT_TRAINS];
};

#endif
