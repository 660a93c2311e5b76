#include "flow_receiver.h"

#include <string.h>

#define ALL_FLOWS ((1u << FLOWS) - 1)
#define MAX_PROBES_PER_S 150

void flows_init(struct flow_receiver *receiver, int64_t now_ns, int64_t next_sequence)
{
    *receiver = (struct flow_receiver){
        .start = next_sequence - next_sequence % STREAM_SPAN, .sweep_ns = 1, .newest = -1, .floor = -1};
    for (int i = 0; i < FLOWS; i++)
        receiver->flows[i] = (struct flow){.last = -1, .heard_ns = now_ns, .floor_ns = INFINITY};
    for (int i = 0; i < FLOW_SLOTS; i++)
        receiver->arrived[i].sequence = -1;
}

void flows_announce(struct flow_receiver *receiver, int64_t now_ns, int64_t next_sequence, int64_t sweep_ns,
                    const struct column *sent)
{
    receiver->announced = next_sequence;
    receiver->announced_ns = now_ns;
    receiver->sweep_ns = MAX(sweep_ns, 1);
    for (size_t i = 0; i < sent->count; i++) {
        struct stamp stamp = column_at(sent, i);

        if (stamp.sequence >= 0)
            receiver->sent[stamp.sequence % FLOW_SLOTS] = stamp;
    }
}

static bool has_arrived(const struct flow_receiver *receiver, int64_t sequence)
{
    return receiver->arrived[sequence % FLOW_SLOTS].sequence == sequence;
}

int64_t flows_arrive(struct flow_receiver *receiver, int64_t now_ns, const struct arrival *arrivals, size_t count)
{
    /* The peer's last daemon had the same stream, with later numbers. */
    int64_t end = receiver->announced + ((int64_t)fabs(seconds(now_ns - receiver->announced_ns)) + 1) * MAX_PROBES_PER_S;
    int64_t round = -1, lowest = INT64_MAX;

    for (const struct arrival *each = arrivals; each < arrivals + count; each++) {
        int64_t sequence = each->sequence;

        if (sequence <= MAX(receiver->floor, receiver->start - 1) || sequence >= end ||
            sequence <= receiver->arrived[sequence % FLOW_SLOTS].sequence)
            continue;
        struct flow *flow = &receiver->flows[sequence % FLOWS];

        receiver->arrived[sequence % FLOW_SLOTS] = (struct stamp){sequence, each->software_ns};
        if (sequence > flow->last) {
            flow->last = sequence;
            flow->heard_ns = each->software_ns ? each->software_ns : now_ns;
        }
        receiver->newest = MAX(receiver->newest, sequence);
        lowest = MIN(lowest, sequence);
        round = each->round;
    }
    if (receiver->floor < 0 && round >= 0)
        receiver->floor = lowest - 1;
    return round;
}

static void forget_missed(struct flow_receiver *receiver)
{
    for (int i = 0; i < FLOWS; i++)
        receiver->flows[i].missed = 0;
}

void flows_excuse(struct flow_receiver *receiver, int64_t now_ns)
{
    receiver->floor = receiver->newest;
    for (int i = 0; i < FLOWS; i++)
        receiver->flows[i].heard_ns = now_ns;
    forget_missed(receiver);
    memset(receiver->sent, 0, sizeof receiver->sent);
}

/* Uses up the send times, but for those of probes that may be in a long queue. */
static void take_least_delays(struct flow_receiver *receiver, const struct delay_scale *scale, double least_ns[FLOWS])
{
    for (int i = 0; i < FLOWS; i++)
        least_ns[i] = INFINITY;
    for (int slot = 0; slot < FLOW_SLOTS; slot++) {
        struct stamp *sent = &receiver->sent[slot];
        int flow = slot % FLOWS;

        if (!sent->time_ns)
            continue;
        int64_t arrived_ns = has_arrived(receiver, sent->sequence) ? receiver->arrived[slot].time_ns : 0;

        if (scale && arrived_ns)
            least_ns[flow] =
                fmin(least_ns[flow], (double)(line_at(scale->own, arrived_ns) - line_at(scale->theirs, sent->time_ns)));
        else if (scale && sent->sequence > MAX(receiver->flows[flow].last, receiver->floor))
            continue;
        sent->time_ns = 0;
    }
}

/* Each flow is compared with the coded pairs, whose queue the round trip has confirmed. */
static void measure_queues(struct flow_receiver *receiver, const struct delay_scale *scale)
{
    double least_ns[FLOWS], empty_ns = scale ? (double)scale->empty_ns : 0;

    take_least_delays(receiver, scale, least_ns);
    for (int i = 0; i < FLOWS; i++)
        empty_ns = fmin(empty_ns, least_ns[i]);
    for (int i = 0; i < FLOWS; i++) {
        struct flow *flow = &receiver->flows[i];
        double queue_ns = least_ns[i] - empty_ns;

        flow->queue_ms = 0;
        if (isinf(least_ns[i]))
            continue;
        recent_add(&flow->delays_ns, least_ns[i], KEPT_REPORTS);
        if (empty_ns > LONG_PATH_NS) {
            flow->floor_ns = fmin(flow->floor_ns, queue_ns);
            queue_ns -= flow->floor_ns;
        }
        bool is_queued = queue_ns > fmax(scale->min_excess_ns, scale->excess_share * empty_ns);

        flow->queued = (flow->queued << 1 | is_queued) & ((1u << KEPT_REPORTS) - 1);
        if (queue_ns > SHOWN_QUEUE_NS)
            flow->queue_ms = fmin(queue_ns / 1e6, MAX_QUEUE_MS);
    }
}

/* A probe has one more sweep in which to arrive. A sweep that is lost whole is an outage, not loss. */
static void take_sweeps(struct flow_receiver *receiver, struct flow_counts *counts)
{
    int64_t end = (receiver->newest + 1) / FLOWS * FLOWS - FLOWS;
    int64_t start = MAX((receiver->floor + FLOWS) / FLOWS * FLOWS, end - KEPT_SWEEPS * FLOWS);

    for (; start < end; start += FLOWS) {
        unsigned lost = 0;

        receiver->floor = start + FLOWS - 1;
        for (int i = 0; i < FLOWS; i++)
            lost |= (unsigned)!has_arrived(receiver, start + i) << i;
        if (lost == ALL_FLOWS)
            continue;
        receiver->sweeps[receiver->sweep_count++ % KEPT_SWEEPS] = (uint16_t)lost;
        counts->sweeps++;
        for (int i = 0; i < FLOWS; i++)
            counts->lost[i] += lost >> i & 1;
    }
}

/* How many later probes of one flow the sender has surely sent. */
static int64_t passed_over(const struct flow_receiver *receiver, int flow)
{
    int64_t before_start = receiver->start - 1 - (receiver->start + FLOWS - 1 - flow) % FLOWS;

    return (receiver->newest - MAX(receiver->flows[flow].last, before_start)) / FLOWS;
}

bool flows_close(struct flow_receiver *receiver, int64_t now_ns, const struct delay_scale *scale, bool is_silent,
                 struct flow_counts *counts)
{
    int64_t missed[FLOWS], fewest = INT64_MAX;

    if (receiver->newest < 0) {
        memset(receiver->sent, 0, sizeof receiver->sent);
        return false;
    }
    *counts = (struct flow_counts){.is_calm = true};
    measure_queues(receiver, scale);
    take_sweeps(receiver, counts);
    for (int i = 0; i < FLOWS; i++) {
        missed[i] = MAX(now_ns - receiver->flows[i].heard_ns - FLOW_LATE_NS, 0) / receiver->sweep_ns;
        fewest = MIN(fewest, missed[i]);
    }
    if (fewest && !is_silent) {
        forget_missed(receiver);
        return false;
    }
    for (int i = 0; i < FLOWS; i++) {
        struct flow *flow = &receiver->flows[i];

        /* A sender that was held up has yet to come to some flows. */
        flow->missed = (int)MIN(fewest ? missed[i] : MIN(missed[i], passed_over(receiver, i)), UINT8_MAX);
        counts->missed[i] = (uint8_t)flow->missed;
        counts->queued[i] = (uint8_t)__builtin_popcount(flow->queued);
        counts->is_calm &= !counts->lost[i] && !flow->missed && !flow->queued && !flow->queue_ms;
    }
    return true;
}

int flows_lost(const struct flow_receiver *receiver, int flow)
{
    int lost = 0;

    for (int i = 0; i < KEPT_SWEEPS; i++)
        lost += receiver->sweeps[i] >> flow & 1;
    return lost;
}

bool flows_is_troubled(const struct flow_receiver *receiver, int flow)
{
    bool is_queued = (receiver->flows[flow].queued & 3) == 3; /* in the last two reports */

    return is_queued || MAX(receiver->flows[flow].missed, flows_lost(receiver, flow)) >= TROUBLED_MISSED;
}
