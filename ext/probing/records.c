#define _GNU_SOURCE
#include "records.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>

static int compare_keys(const void *one, const void *other)
{
    const struct sort_key *a = one, *b = other;

    return a->group != b->group ? (a->group > b->group ? 1 : -1) : (a->order > b->order) - (a->order < b->order);
}

static struct wire_probe probe_in(const struct record *record)
{
    struct wire_probe probe;

    memcpy(&probe, record->data, sizeof probe);
    return probe;
}

size_t sort_arrivals(const struct record *records, size_t count, int64_t rounds, struct arrival *arrivals)
{
    int64_t round = rounds + 1;
    size_t found = 0;

    for (size_t i = count; i-- > 0;) {
        round -= records[i].kind == RECORD_CLOCKS;
        if (records[i].kind != RECORD_ARRIVED)
            continue;
        struct wire_probe probe = probe_in(&records[i]);
        int64_t sequence = (int64_t)be64toh(probe.sequence);
        bool has_nic = i + 1 < count && records[i + 1].kind == RECORD_NIC_ARRIVED;

        arrivals[found] = (struct arrival){
            .key = {2 * (int64_t)be32toh(probe.session) + (sequence >= FIRST_FLOW_SEQUENCE), (int64_t)i},
            .sequence = sequence,
            .software_ns = records[i].time_ns,
            .nic_ns = has_nic ? records[i + 1].time_ns : 0,
            .round = round,
        };
        memcpy(arrivals[found++].tag, probe.tag, TAG_SIZE);
    }
    qsort(arrivals, found, sizeof *arrivals, compare_keys);
    return found;
}

size_t sort_departures(const struct record *records, size_t count, struct departure *departures)
{
    size_t found = 0;

    for (size_t i = 0; i < count; i++) {
        int64_t kind = records[i].kind, sequence = (int64_t)be64toh(probe_in(&records[i]).sequence);

        if (kind == RECORD_SENT || kind == RECORD_STAMPED || kind == RECORD_NIC_STAMPED)
            departures[found++] =
                (struct departure){{sequence / STREAM_SPAN, (int64_t)i}, sequence, records[i].time_ns, kind};
    }
    qsort(departures, found, sizeof *departures, compare_keys);
    return found;
}
