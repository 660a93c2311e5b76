#include "records.h"

#include <string.h>

void records_to_raw(struct trail *trail, struct record *records, size_t count)
{
    for (size_t first = 0, last = 0; last < count; last++) {
        int64_t reading[2];

        if (records[last].kind != RECORD_CLOCKS)
            continue;
        memcpy(reading, records[last].data, sizeof reading);
        trail_add(trail, (struct bracket){records[last].time_ns, reading[0], reading[1]});
        for (; first < last; first++)
            if (records[first].kind != RECORD_SENT && records[first].kind != RECORD_CLOCKS)
                records[first].time_ns = trail_to_raw(trail, records[first].time_ns);
    }
}
