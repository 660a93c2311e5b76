/* The correction for a sender's speed, on made-up windows whose truth is known. */
#define _GNU_SOURCE
#include "check.h"
#include "estimator/tx_latency.h"
#include "random.h"

#define GAP_NS 7000.0

/* Of the offset, once the correction has settled. */
struct errors {
    double raw_ns2, corrected_ns2, corrected_ns, changed_ns;
};

static double mean_ns(const struct samples *samples)
{
    double total_ns = 0;

    for (size_t i = 0; i < samples->count; i++)
        total_ns += samples->at[i].delay_ns;
    return total_ns / (double)samples->count;
}

/* `share` of a gap is also delay. Our own gaps have `before_ns` more work before the stamp. */
static struct errors run(double share, double before_ns)
{
    struct tx_latency latency = {0};
    struct errors errors = {0};

    for (int window = 0; window < 120; window++) {
        struct samples sides[SIDES] = {{.count = 50}, {.count = 50}};
        double raw_ns = 0, corrected_ns = 0;

        for (enum side side = 0; side < SIDES; side++) {
            double speed = normal(0.1);

            for (size_t i = 0; i < sides[side].count; i++) {
                double gap_ns = GAP_NS * exp(speed + normal(0.05));

                sides[side].at[i] = (struct sample){.gap_ns = gap_ns + (side == OUTBOUND ? before_ns : 0),
                                                    .delay_ns = share * gap_ns + normal(20)};
            }
        }
        tx_latency_note_gaps(&latency, sides, true);
        for (enum side side = 0; side < SIDES; side++) {
            raw_ns += sign_of(side) * mean_ns(&sides[side]) / 2;
            tx_latency_learn(&latency, side, &sides[side], 400);
            tx_latency_correct(&latency, side, &sides[side]);
            corrected_ns += sign_of(side) * mean_ns(&sides[side]) / 2;
        }
        if (window >= 40)
            errors = (struct errors){errors.raw_ns2 + raw_ns * raw_ns / 80,
                                     errors.corrected_ns2 + corrected_ns * corrected_ns / 80,
                                     errors.corrected_ns + corrected_ns / 80,
                                     fmax(errors.changed_ns, fabs(corrected_ns - raw_ns))};
    }
    return errors;
}

int main(void)
{
    for (int seed = 0; seed < 5; seed++) {
        srand48(seed);
        struct errors errors = run(0.2, 0);

        CHECK(errors.corrected_ns2 < errors.raw_ns2 / 25);
        /* Stamps that owe nothing to speed are left alone. */
        CHECK(run(0, 0).changed_ns <= 1);
        /* Work before one host's stamp is not taken for the 500 ns of delay that it would be. */
        CHECK(fabs(run(0.2, 5000).corrected_ns) < 60);
    }
    return 0;
}
