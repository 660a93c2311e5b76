/* Stamps on a system clock that is stepped and slewed become oscillator time, or are refused. */
#include "check.h"
#include "clocks.h"

#define EPOCH_NS (INT64_C(1800000000) * NS_PER_S)
#define ROUND_NS 20000000

static int64_t system_at(int64_t raw_ns, int64_t change_ns, int64_t step_ns, int64_t slew_ppm)
{
    int64_t since_ns = raw_ns - change_ns;

    return EPOCH_NS + raw_ns + raw_ns / 40000 + (since_ns < 0 ? 0 : step_ns + since_ns * slew_ppm / 1000000);
}

static void check_change(int64_t change_ns, int64_t step_ns, int64_t slew_ppm)
{
    struct bracket_ring ring = {0};
    int refused = 0;

    for (int64_t round = 1; round < 3 * RING_LENGTH; round++) {
        int64_t now_ns = round * ROUND_NS;

        bracket_ring_add(&ring, (struct bracket){now_ns, system_at(now_ns, change_ns, step_ns, slew_ppm), 50});
        for (int64_t raw_ns = now_ns - 1000; round > 2 && raw_ns > now_ns - ROUND_NS; raw_ns -= ROUND_NS / 10) {
            int64_t found_ns = bracket_ring_to_raw(&ring, system_at(raw_ns, change_ns, step_ns, slew_ppm));

            refused += !found_ns;
            CHECK(!found_ns || llabs(found_ns - raw_ns) <= 150);
        }
    }
    CHECK(refused <= (step_ns || slew_ppm ? 20 : 0));
}

int main(void)
{
    const int64_t steps_ns[] = {0, 1000, -50000, NS_PER_S, -3600 * NS_PER_S}, slews_ppm[] = {0, 1, -200, 83333};
    struct bracket bracket = clock_bracket();

    for (int64_t change_ns = NS_PER_S; change_ns < NS_PER_S + ROUND_NS; change_ns += 1234567) {
        for (size_t i = 0; i < sizeof steps_ns / sizeof *steps_ns; i++)
            check_change(change_ns, steps_ns[i], 0);
        for (size_t i = 0; i < sizeof slews_ppm / sizeof *slews_ppm; i++)
            check_change(change_ns, 0, slews_ppm[i]);
    }
    CHECK(bracket.width_ns >= 0 && bracket.raw_ns <= clock_raw_ns());
    CHECK(bracket_ring_to_raw(&(struct bracket_ring){0}, EPOCH_NS) == 0);
    return 0;
}
