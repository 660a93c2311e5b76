/* A probe inside a PTP event message, for NICs that stamp nothing else. */
#ifndef HUYGENS_PTP_FRAME_H
#define HUYGENS_PTP_FRAME_H

#include <stdint.h>
#include <string.h>

#include "probing/probe.h"

#define PTP_HEAD_SIZE 48 /* a Delay_Req of IEEE 1588-2019, and the start of a TLV whose value is the probe */
#define PTP_FRAME_SIZE (PTP_HEAD_SIZE + PROBE_SIZE)

static inline void ptp_head_for(uint8_t head[PTP_HEAD_SIZE], const uint8_t *probe)
{
    static const uint8_t fixed[PTP_HEAD_SIZE] = {
        [0] = 1,              /* Delay_Req, which a NIC never rewrites as it may a Sync */
        [1] = 2,              /* version */
        [3] = PTP_FRAME_SIZE, /* length */
        [4] = 122,            /* a domain that no standard profile uses, so PTP clocks ignore it */
        [6] = 4,              /* unicast */
        [32] = 1,             /* control: Delay_Req */
        [33] = 0x7f,          /* no interval */
        [44] = 0x20, 0x10,    /* a type of TLV from the experimental range */
        [47] = PROBE_SIZE,
    };

    memcpy(head, fixed, sizeof fixed);
    /* Some drivers match a stamp to its packet by the sequenceId. */
    memcpy(head + 30, probe + offsetof(struct wire_probe, tag) - 2, 2);
}

#endif
