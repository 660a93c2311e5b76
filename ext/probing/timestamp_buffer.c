#include "timestamp_buffer.h"

#include "order.h"
#include "numbers.h"

#define HIDDEN (-1)

static struct slot *slot_of(struct timestamp_buffer *buffer, int64_t sequence)
{
    return &buffer->slots[sequence % KEPT_PROBES];
}

/* It is the first of a train. */
static int64_t oldest_kept(const struct timestamp_buffer *buffer)
{
    int64_t trains = (buffer->next + TRAIN_LENGTH - 1) / TRAIN_LENGTH;

    return MAX(buffer->first, (trains - KEPT_TRAINS) * TRAIN_LENGTH);
}

static bool is_kept(const struct timestamp_buffer *buffer, int64_t sequence)
{
    return sequence >= oldest_kept(buffer) && sequence < buffer->next;
}

static void mark(struct timestamp_buffer *buffer, enum pending kind, int64_t sequence)
{
    buffer->oldest[kind] = MIN(buffer->oldest[kind], sequence);
}

/* Returns where to start looking. */
static int64_t take_oldest(struct timestamp_buffer *buffer, enum pending kind)
{
    int64_t sequence = MAX(buffer->oldest[kind], oldest_kept(buffer));

    buffer->oldest[kind] = buffer->next;
    return sequence;
}

void buffer_init(struct timestamp_buffer *buffer, int64_t first_sequence, bool is_outbound)
{
    *buffer = (struct timestamp_buffer){
        .is_outbound = is_outbound, .first = first_sequence - first_sequence % TRAIN_LENGTH, .next = first_sequence};
}

void buffer_reach(struct timestamp_buffer *buffer, int64_t next_sequence)
{
    for (int64_t sequence = MAX(buffer->next, next_sequence - KEPT_PROBES); sequence < next_sequence; sequence++)
        *slot_of(buffer, sequence) = (struct slot){0};
    buffer->next = MAX(buffer->next, next_sequence);
}

static void note_sent(struct timestamp_buffer *buffer, struct stamp stamp)
{
    slot_of(buffer, stamp.sequence)->probe.sent_ns = stamp.time_ns;
    mark(buffer, UNTAKEN, stamp.sequence);
}

/* Of two with one number, the first counts. */
static bool note_arrived(struct timestamp_buffer *buffer, struct stamp stamp)
{
    struct probe *probe = &slot_of(buffer, stamp.sequence)->probe;

    if (probe->arrived_ns)
        return false;
    probe->arrived_ns = stamp.time_ns > 0 ? stamp.time_ns : HIDDEN;
    mark(buffer, UNTAKEN, stamp.sequence);
    return true;
}

static void mark_unreported(struct timestamp_buffer *buffer, int64_t sequence)
{
    slot_of(buffer, sequence)->is_unreported = true;
    mark(buffer, UNREPORTED, sequence);
}

struct departure_counts buffer_note_departures(struct timestamp_buffer *buffer, const struct departure *departures,
                                               size_t count, enum record_kind kind)
{
    struct departure_counts counts = {.wait_ns = -1};
    double waits_ns[KEPT_PROBES];
    size_t waits = 0;

    for (const struct departure *each = departures; each < departures + count; each++) {
        counts.kernel_stamps += each->kind == RECORD_STAMPED;
        counts.nic_stamps += each->kind == RECORD_NIC_STAMPED && each->time_ns > 0;
        buffer_reach(buffer, each->sequence + 1);
        if (!is_kept(buffer, each->sequence))
            continue;
        struct slot *slot = slot_of(buffer, each->sequence);

        if (each->kind == RECORD_SENT)
            slot->called_ns = each->time_ns;
        if (each->kind != kind)
            continue;
        note_sent(buffer, (struct stamp){each->sequence, each->time_ns});
        mark_unreported(buffer, each->sequence);
        if (slot->called_ns > 0 && each->time_ns > 0 && waits < KEPT_PROBES)
            waits_ns[waits++] = (double)(each->time_ns - slot->called_ns);
    }
    if (waits) {
        sort_values(waits_ns, waits);
        counts.wait_ns = round_ns(fmax(waits_ns[waits / 2], 0));
    }
    return counts;
}

struct arrival_counts buffer_note_arrivals(struct timestamp_buffer *buffer, const struct arrival *arrivals,
                                           size_t count, int64_t end, int64_t counted, bool by_nics)
{
    struct arrival_counts counts = {0};
    int64_t highest = -1;

    for (const struct arrival *each = arrivals; each < arrivals + count; each++) {
        counts.nic_stamps += each->nic_ns > 0;
        if (each->sequence < buffer->first || each->sequence >= end)
            continue;
        buffer_reach(buffer, each->sequence + 1);
        if (!is_kept(buffer, each->sequence) ||
            !note_arrived(buffer, (struct stamp){each->sequence, by_nics ? each->nic_ns : each->software_ns})) {
            counts.replays++;
            continue;
        }
        mark_unreported(buffer, each->sequence);
        counts.fresh++;
        counts.late += each->sequence < counted;
        counts.cut_short += (each->sequence % TRAIN_LENGTH == 0) - (each->sequence % TRAIN_LENGTH == TRAIN_LENGTH - 1);
        if (each->sequence > highest) {
            highest = each->sequence;
            counts.round = each->round;
            counts.gaps += is_kept(buffer, highest - 1) && !slot_of(buffer, highest - 1)->probe.arrived_ns;
        }
    }
    return counts;
}

int buffer_note_column(struct timestamp_buffer *buffer, const struct column *column, bool *has_early)
{
    int fresh = 0;

    *has_early = false;
    for (size_t i = 0; i < column->count; i++) {
        struct stamp stamp = column_at(column, i);

        *has_early |= stamp.sequence >= buffer->next;
        if (!is_kept(buffer, stamp.sequence))
            continue;
        if (buffer->is_outbound)
            fresh += note_arrived(buffer, stamp);
        else
            note_sent(buffer, stamp);
    }
    return fresh;
}

int buffer_arrivals_from(const struct timestamp_buffer *buffer, int64_t sequence)
{
    int count = 0;

    for (sequence = MAX(sequence, oldest_kept(buffer)); sequence < buffer->next; sequence++)
        count += buffer->slots[sequence % KEPT_PROBES].probe.arrived_ns != 0;
    return count;
}

size_t buffer_take_unreported(struct timestamp_buffer *buffer, struct stamp stamps[KEPT_PROBES])
{
    size_t count = 0;

    for (int64_t sequence = take_oldest(buffer, UNREPORTED); sequence < buffer->next; sequence++) {
        struct slot *slot = slot_of(buffer, sequence);

        if (slot->is_unreported)
            stamps[count++] = (struct stamp){sequence, buffer->is_outbound ? slot->probe.sent_ns : slot->probe.arrived_ns};
        slot->is_unreported = false;
    }
    return count;
}

size_t buffer_take_probes(struct timestamp_buffer *buffer, struct numbered_probe probes[KEPT_PROBES])
{
    size_t count = 0;

    for (int64_t sequence = take_oldest(buffer, UNTAKEN); sequence < buffer->next; sequence++) {
        struct slot *slot = slot_of(buffer, sequence);

        if (slot->probe.sent_ns > 0 && slot->probe.arrived_ns > 0 && !slot->is_taken) {
            slot->is_taken = true;
            probes[count++] = (struct numbered_probe){slot->probe, sequence};
            mark(buffer, UNPAIRED, sequence);
        }
    }
    return count;
}

void buffer_take_pairs(struct timestamp_buffer *buffer, struct pairs *pairs)
{
    int64_t sequence = take_oldest(buffer, UNPAIRED) / TRAIN_LENGTH * TRAIN_LENGTH;

    for (pairs->count = 0; sequence + TRAIN_LENGTH <= buffer->next; sequence += TRAIN_LENGTH) {
        struct slot *lead = slot_of(buffer, sequence), *first = lead + 1, *second = lead + 2;

        if (first->is_taken && second->is_taken && !lead->is_paired) {
            lead->is_paired = true;
            pairs->at[pairs->count++] =
                (struct pair){(lead->is_taken ? lead : first)->probe, first->probe, second->probe};
        }
    }
}

void buffer_discard(struct timestamp_buffer *buffer)
{
    for (int64_t sequence = oldest_kept(buffer); sequence < buffer->next; sequence++)
        slot_of(buffer, sequence)->is_taken = slot_of(buffer, sequence)->is_paired = true;
}
