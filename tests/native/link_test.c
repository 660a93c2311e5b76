/* One link from records to edges, on a lossy and busy path whose truth is known, and then on corrupt input. */
#define _GNU_SOURCE
#include <endian.h>
#include <string.h>

#include "check.h"
#include "estimator/edge.h"
#include "probing/delays.h"
#include "probing/flow_receiver.h"
#include "probing/timestamp_buffer.h"
#include "random.h"

#define PROBES 75 /* in a window */
#define FLOOR_NS 3000

static struct timestamp_buffer buffers[SIDES];
static struct edge_estimator estimator;
static struct flow_receiver flows;
static double corrupt_share, busy_share;

static int64_t peer_ns(int64_t own_ns)
{
    return own_ns + 123456789 + own_ns / 50000;
}

static int64_t spoiled(int64_t value)
{
    return uniform() < corrupt_share ? (int64_t)((uint64_t)mrand48() << 32 | (uint32_t)mrand48()) >> lrand48() % 64 : value;
}

static struct record record_of(enum record_kind kind, int64_t sequence, int64_t time_ns)
{
    struct record record = {.time_ns = spoiled(time_ns), .kind = kind};
    struct wire_probe probe = {.sequence = htobe64((uint64_t)(kind == RECORD_ARRIVED ? spoiled(sequence) : sequence))};

    memcpy(record.data, &probe, sizeof probe);
    return record;
}

static void carry(enum side side, int64_t first, struct pairs *pairs)
{
    struct record records[PROBES];
    struct departure departures[PROBES];
    struct arrival arrivals[PROBES];
    struct stamp stamps[KEPT_PROBES];
    struct numbered_probe probes[KEPT_PROBES];
    int64_t delays_ns[KEPT_PROBES];
    uint8_t rows[KEPT_PROBES * COLUMN_ROW_SIZE];
    size_t own = 0, theirs = 0;
    bool has_early;

    for (int64_t sequence = first; sequence < first + PROBES; sequence++) {
        int64_t sent_ns = 1000000 + sequence / TRAIN_LENGTH * 20000000 + sequence % TRAIN_LENGTH * 7000;
        int64_t arrived_ns = sent_ns + FLOOR_NS + round_ns(normal(15) - (uniform() < busy_share) * 1e4 * log(uniform()));
        bool is_lost = uniform() < 0.05;

        if (side == OUTBOUND || !is_lost)
            records[own++] = side == OUTBOUND ? record_of(RECORD_STAMPED, sequence, sent_ns)
                                              : record_of(RECORD_ARRIVED, sequence, arrived_ns);
        if (side == INBOUND || !is_lost)
            stamps[theirs++] = (struct stamp){sequence, peer_ns(side == OUTBOUND ? arrived_ns : sent_ns)};
    }
    struct column column = column_pack(stamps, theirs, rows);
    size_t count = sort_arrivals(records, own, 0, arrivals);

    column.origin = (struct stamp){spoiled(column.origin.sequence), spoiled(column.origin.time_ns)};
    buffer_reach(&buffers[side], first + PROBES);
    buffer_note_departures(&buffers[side], departures, sort_departures(records, own, departures), RECORD_STAMPED);
    buffer_note_arrivals(&buffers[side], arrivals, count, first + PROBES, 0, false);
    buffer_note_column(&buffers[side], &column, &has_early);
    flows_announce(&flows, first * 6666667, first + PROBES, spoiled(100000000), &column);
    flows_arrive(&flows, first * 6666667, arrivals, count);
    column_pack(stamps, buffer_take_unreported(&buffers[side], stamps), rows);
    if ((count = buffer_take_probes(&buffers[side], probes))) {
        struct line line = {spoiled(0), spoiled(0), 0.1};

        delays_middle(probes, count, delays_ns);
        delays_measure(probes, count, line, (struct line){0}, delays_ns);
        delays_count(delays_ns, count, (int64_t[]){0, 1000}, 2, (int64_t[3]){0});
    }
    buffer_take_pairs(&buffers[side], pairs);
}

/* Returns the worst error of the last windows, and checks that every edge is a bound. */
static double run(double corrupt, double busy)
{
    double worst_ns = 0;

    corrupt_share = corrupt;
    busy_share = busy;
    edge_init(&estimator, 15e-6);
    flows_init(&flows, 0, 0);
    for (enum side side = 0; side < SIDES; side++)
        buffer_init(&buffers[side], 0, side == OUTBOUND);
    for (int64_t window = 0; window < 300; window++) {
        int64_t now_ns = (window + 1) * 500000000;
        struct delay_scale scale = {.theirs = {spoiled(0), 0, 0}, .empty_ns = spoiled(FLOOR_NS)};
        struct pairs pairs[SIDES];
        struct flow_counts counts;
        struct edge edge;

        for (enum side side = 0; side < SIDES; side++)
            carry(side, window * PROBES, &pairs[side]);
        flows_close(&flows, now_ns, &scale, window % 2, &counts);
        bool has_edge = edge_update(&estimator, now_ns, pairs, 0, false, &edge);

        CHECK(!has_edge || isfinite(edge.sigma_ns + edge.slope_ppb + edge.delay_ns[OUTBOUND] + edge.delay_ns[INBOUND]));
        if (!corrupt && window > 100) {
            CHECK(has_edge && fabs(edge.delay_ns[OUTBOUND] + edge.delay_ns[INBOUND] - 2 * FLOOR_NS) < 1e4);
            worst_ns = fmax(worst_ns, fabs((double)(now_ns + edge.offset_ns - peer_ns(now_ns))));
        }
    }
    return worst_ns;
}

int main(void)
{
    for (int seed = 0; seed < 4; seed++) {
        srand48(seed);
        CHECK(run(0, 0.2) < 25);
        CHECK(run(0, 0.85) < 500);
        run(0.002, 0.2);
        run(0.05, 0.9);
        run(0.9, 0.2);
    }
    return 0;
}
