/*
 * Tests that frames are grouped by the steps of a scan, and not by the jitter of a measured value.
 */
#include "daemon/pipeline/instrument_setup.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tests/support/check.h"

enum { MAX_FRAMES = 10000, TRIALS = 40 };

typedef enum order { IN_RUNS, IN_CYCLES, AT_RANDOM, ORDERS } order;

typedef struct scan {
    const char *card;
    double first, step, jitter; /* `jitter` is a standard deviation. */
    int steps, repeats;
} scan;

static lk_setup setups[MAX_FRAMES];
static int groups[MAX_FRAMES];

static int group_count(const char *card, int count)
{
    lk_card_names names = {.count = 1};
    snprintf(names.at[0], sizeof names.at[0], "%s", card);
    return lk_setups_group(setups, count, &names, groups);
}

static void set_number(int index, double number)
{
    setups[index] = (lk_setup){{{LK_CARD_NUMBER, number}}};
}

static double nearly_normal(uint64_t *seed)
{
    double sum = 0;
    for (int i = 0; i < 3; i++)
        sum += random_below(seed, 2001) / 1000.0 - 1;
    return sum;
}

static void check_scan(scan given, order how, uint64_t *seed)
{
    static int steps[MAX_FRAMES], group_of_step[MAX_FRAMES];
    const int count = given.steps * given.repeats;
    for (int i = 0; i < count; i++) {
        const int place = how == AT_RANDOM ? random_below(seed, i + 1) : i;
        steps[i] = steps[place];
        steps[place] = how == IN_RUNS ? i / given.repeats : i % given.steps;
    }
    for (int i = 0; i < count; i++)
        set_number(i, given.first + steps[i] * given.step + given.jitter * nearly_normal(seed));
    const int found = group_count(given.card, count);
    if (found != given.steps)
        fail_msg("%s from %g by %g with jitter %g, in order %d: %d groups, not %d", given.card,
                 given.first, given.step, given.jitter, how, found, given.steps);
    for (int i = 0; i < count; i++)
        group_of_step[steps[i]] = groups[i];
    for (int i = 0; i < count; i++)
        assert_int_equal(groups[i], group_of_step[steps[i]]);
}

static void steps_are_told_from_jitter(void **state)
{
    (void)state;
    static const scan scans[] = {
        {"WAVELNTH", 6561.8, 0.5, 0, 5, 10},      {"WAVELNTH", 6561.8, 0.5, 0.01, 5, 10},
        {"WAVELNTH", 6173.3, 0.035, 0, 11, 2},    {"WAVELNTH", 6173.3, 0.035, 0.002, 11, 8},
        {"WAVELNTH", 617.33, 0.01, 0.0005, 4, 6}, {"WAVELNTH", 6.5628e-7, 5e-11, 1e-13, 3, 4},
        {"WAVELNTH", -0.14, 0.035, 0.0004, 9, 6}, {"WAVELNTH", 6562.8, 0, 0.001, 1, 3},
        {"WAVELNTH", 6562.8, 0, 0.02, 1, 50},     {"WAVELNTH", 6173.3, 0.035, 0, 30, 1},
        {"EXPTIME", 0.01, 0, 3e-6, 1, 2},         {"EXPTIME", 0.01, 0, 2e-4, 1, 100},
        {"XPOSURE", 0.01, 0.001, 3e-6, 3, 3},     {"FILTER", 1, 1, 0, 40, 3},
        {"POLANGLE", 0, 22.5, 0.05, 8, 5},        {"CCD-TEMP", -10, 0, 0.03, 1, 30},
    };
    uint64_t seed = 1;
    for (int i = 0; i < LK_LENGTH(scans); i++)
        for (int trial = 0; trial < ORDERS * TRIALS; trial++)
            check_scan(scans[i], trial % ORDERS, &seed);
}

static void an_orderly_scan_may_be_finer_than_another_encoders_jitter(void **state)
{
    (void)state;
    uint64_t seed = 2;
    check_scan((scan){"WAVELNTH", 6173.3, 0.01, 0.0003, 12, 5}, IN_RUNS, &seed);
    check_scan((scan){"WAVELNTH", 6173.3, 0.01, 0.0003, 12, 5}, IN_CYCLES, &seed);
    check_scan((scan){"WAVELNTH", 6173.3, 0.01, 0, MAX_FRAMES, 1}, IN_RUNS, &seed);
    for (int i = 0; i < 60; i++)
        set_number(i, 6173.3 + 0.01 * random_below(&seed, 3));
    assert_int_equal(group_count("WAVELNTH", 60), 1);
}

static void a_slow_sweep_is_cut_but_a_slight_drift_is_not(void **state)
{
    (void)state;
    for (int i = 0; i < 1000; i++)
        set_number(i, 6562 + 0.002 * i);
    assert_in_range(group_count("WAVELNTH", 1000), 15, 25);
    for (int i = 0; i < 1000; i++)
        set_number(i, 6562 + 0.00002 * i);
    assert_int_equal(group_count("WAVELNTH", 1000), 1);
}

static void a_card_holds_until_it_is_stated_again(void **state)
{
    (void)state;
    memset(setups, 0, 7 * sizeof *setups);
    set_number(1, 6562.8);
    assert_int_equal(group_count("WAVELNTH", 7), 1);
    set_number(3, 6561.8);
    set_number(5, 6562.8);
    assert_int_equal(group_count("WAVELNTH", 7), 2);
    assert_memory_equal(groups, ((int[]){0, 0, 0, 1, 1, 0, 0}), 7 * sizeof(int));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(steps_are_told_from_jitter),
        cmocka_unit_test(an_orderly_scan_may_be_finer_than_another_encoders_jitter),
        cmocka_unit_test(a_slow_sweep_is_cut_but_a_slight_drift_is_not),
        cmocka_unit_test(a_card_holds_until_it_is_stated_again),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
