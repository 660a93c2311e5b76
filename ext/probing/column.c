#define _GNU_SOURCE
#include "column.h"

#include <endian.h>
#include <string.h>

#include "numbers.h"

struct column column_pack(const struct stamp *stamps, size_t count, uint8_t *rows)
{
    struct column column = {.origin = {count ? stamps[0].sequence : 0, 1}, .rows = rows};

    for (size_t i = 0; i < count; i++)
        column.origin.time_ns = MAX(column.origin.time_ns, stamps[i].time_ns - (int64_t)UINT32_MAX);
    for (size_t i = 0; i < count; i++) {
        uint16_t sequence = htole16((uint16_t)(stamps[i].sequence - column.origin.sequence));
        uint32_t time_ns = htole32((uint32_t)(stamps[i].time_ns - column.origin.time_ns));

        if (stamps[i].time_ns >= column.origin.time_ns) {
            memcpy(rows + column.count * COLUMN_ROW_SIZE, &sequence, sizeof sequence);
            memcpy(rows + column.count++ * COLUMN_ROW_SIZE + sizeof sequence, &time_ns, sizeof time_ns);
        }
    }
    return column;
}

struct stamp column_at(const struct column *column, size_t index)
{
    uint16_t sequence;
    uint32_t time_ns;

    memcpy(&sequence, column->rows + index * COLUMN_ROW_SIZE, sizeof sequence);
    memcpy(&time_ns, column->rows + index * COLUMN_ROW_SIZE + sizeof sequence, sizeof time_ns);
    return (struct stamp){column->origin.sequence + le16toh(sequence), column->origin.time_ns + le32toh(time_ns)};
}
