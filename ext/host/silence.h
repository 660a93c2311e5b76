/* Notices that a peer's probes have stopped, so that nothing has to poll for it. */
#ifndef HUYGENS_SILENCE_H
#define HUYGENS_SILENCE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "probing/records.h"

#define MAX_EXPECTED 256
/* Rounds, not time: a host that was itself stalled has run none. */
#define QUIET_ROUNDS 6

struct silence {
    size_t count;
    uint32_t sessions[MAX_EXPECTED]; /* in a probe's byte order */
    unsigned missed[MAX_EXPECTED];
};

/* Listens for these sessions and no others. One that was listened for already keeps its count. */
void silence_expect(struct silence *silence, const uint32_t *sessions, size_t count);

/* Takes one round's records. True if it is the round that makes some session quiet. Tags are not checked
 * here, so a forger can delay the alarm until the next batch is read, and no longer. */
bool silence_begins(struct silence *silence, const struct record *records, size_t count);

#endif
