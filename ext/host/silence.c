#define _GNU_SOURCE
#include "silence.h"

#include <endian.h>
#include <string.h>

static size_t place_of(const struct silence *silence, uint32_t session)
{
    size_t place = 0;

    while (place < silence->count && silence->sessions[place] != session)
        place++;
    return place;
}

void silence_expect(struct silence *silence, const uint32_t *sessions, size_t count)
{
    struct silence before = *silence;

    for (silence->count = 0; silence->count < count; silence->count++) {
        size_t place = place_of(&before, sessions[silence->count]);

        silence->sessions[silence->count] = sessions[silence->count];
        silence->missed[silence->count] = place < before.count ? before.missed[place] : 0;
    }
}

bool silence_begins(struct silence *silence, const struct record *records, size_t count)
{
    bool heard[MAX_EXPECTED + 1] = {0}, begins = false;

    for (size_t i = 0; i < count; i++) {
        struct wire_probe probe;

        memcpy(&probe, records[i].data, sizeof probe);
        /* Probes on the other flows must not hide that the coded pairs' own route has failed. */
        if (records[i].kind == RECORD_ARRIVED && be64toh(probe.sequence) < FIRST_FLOW_SEQUENCE)
            heard[place_of(silence, probe.session)] = true;
    }
    for (size_t i = 0; i < silence->count; i++) {
        if (heard[i])
            silence->missed[i] = 0;
        else if (silence->missed[i] < QUIET_ROUNDS)
            begins |= ++silence->missed[i] == QUIET_ROUNDS;
    }
    return begins;
}
