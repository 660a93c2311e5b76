#include "records.h"

#include <string.h>

void records_to_raw(struct bracket_ring *ring, struct record *records, size_t count)
{
    for (size_t first = 0, last = 0; last < count; last++) {
        int64_t reading[2];

        if (records[last].kind != RECORD_CLOCKS)
            continue;
        memcpy(reading, records[last].data, sizeof reading);
        bracket_ring_add(ring, (struct bracket){records[last].time_ns, reading[0], reading[1]});
        for (; first < last; first++)
            if (records[first].kind != RECORD_SENT && records[first].kind != RECORD_CLOCKS)
                records[first].time_ns = bracket_ring_to_raw(ring, records[first].time_ns);
    }
}
