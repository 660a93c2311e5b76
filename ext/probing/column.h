/* Timestamps as hosts send them to each other: messages.Column. */
#ifndef HUYGENS_COLUMN_H
#define HUYGENS_COLUMN_H

#include "probe.h"

/* A row has 16 bits of sequence number and 32 of time, little-endian, counted from the column's own. */
#define COLUMN_ROW_SIZE 6

struct stamp {
    int64_t sequence, time_ns;
};

struct column {
    struct stamp origin;
    const uint8_t *rows;
    size_t count;
};

/* Takes stamps in order, within 65,535 numbers. Drops those that are unknown, or too far behind the newest. */
struct column column_pack(const struct stamp *stamps, size_t count, uint8_t *rows);
struct stamp column_at(const struct column *column, size_t index);

#endif
