/* A session that stops raises the alarm once, in its sixth empty round, whatever else arrives. */
#include <string.h>

#include "check.h"
#include "silence.h"

static bool run_round(struct silence *silence, enum record_kind kind, uint32_t session)
{
    struct record records[] = {{.kind = kind}, {.kind = RECORD_ARRIVED}};
    uint32_t steady = 7;

    memcpy(records[0].data + 4, &session, sizeof session);
    memcpy(records[1].data + 4, &steady, sizeof steady);
    return silence_begins(silence, records, 2);
}

int main(void)
{
    static struct silence silence;
    static uint32_t many[MAX_EXPECTED];

    silence_expect(&silence, (uint32_t[]){7, 9}, 2);
    for (int outage = 0; outage < 2; outage++) {
        for (int round = 0; round < 50; round++)
            CHECK(!run_round(&silence, RECORD_ARRIVED, round % QUIET_ROUNDS ? 1 : 9));
        CHECK(!run_round(&silence, RECORD_ARRIVED, 9));
        for (int round = 1; round < 50; round++) {
            silence_expect(&silence, round % 2 ? (uint32_t[]){9, 7} : (uint32_t[]){7, 9}, 2);
            CHECK(run_round(&silence, RECORD_SENT, 9) == (round == QUIET_ROUNDS));
        }
    }
    for (uint32_t i = 0; i < MAX_EXPECTED; i++)
        many[i] = 100 + i;
    silence_expect(&silence, many, MAX_EXPECTED);
    for (int round = 1; round < 50; round++)
        CHECK(run_round(&silence, RECORD_ARRIVED, 1) == (round == QUIET_ROUNDS));
    return 0;
}
