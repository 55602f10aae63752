#include "tools/monitor/history.h"

#include <math.h>
#include <string.h>

#include "tests/support/check.h"

static const int64_t now_s = 1773454500;

static lk_history history, other;

static double cell(const json_t *json, size_t point, size_t column)
{
    const json_t *points = json_object_get(json, "points");
    return json_number_value(json_array_get(json_array_get(points, point), column));
}

static void order_and_repeats_do_not_matter(void **state)
{
    (void)state;
    enum { BURSTS = 500 };
    uint64_t seed = 1;
    int order[BURSTS], ages_s[BURSTS];
    memset(&history, 0, sizeof history);
    for (int i = 0; i < BURSTS; i++) {
        ages_s[i] = random_below(&seed, 400);
        lk_history_add(&history, now_s - ages_s[i], (double)i / BURSTS);
    }
    for (int pass = 0; pass < 2; pass++) {
        random_order(&seed, order, BURSTS);
        for (int i = 0; i < BURSTS; i++)
            lk_history_add(&other, now_s - ages_s[order[i]], (double)order[i] / BURSTS);
    }
    json_t *once = lk_history_to_json(&history, now_s), *twice = lk_history_to_json(&other, now_s);
    assert_in_range(json_array_size(json_object_get(once, "points")), 150, 201);
    assert_true(json_equal(once, twice));
    json_decref(once);
    json_decref(twice);
}

static void any_span_is_a_few_hundred_points_that_keep_the_extremes(void **state)
{
    (void)state;
    memset(&history, 0, sizeof history);
    for (int64_t added_s = 0, span_s = 1; span_s < 3 * LK_HISTORY_S; span_s += span_s / 2 + 1) {
        for (; added_s < span_s; added_s++) {
            lk_history_add(&history, now_s + added_s, 0.25);
            lk_history_add(&history, now_s + added_s, 0.75);
        }
        json_t *json = lk_history_to_json(&history, now_s + span_s - 1);
        const size_t count = json_array_size(json_object_get(json, "points"));
        assert_in_range(count, LK_MIN(span_s, 120), 301);
        assert_in_range(cell(json, 0, 0), now_s + LK_MAX(span_s - LK_HISTORY_S, 0), now_s + span_s);
        for (size_t i = 0; i < count; i++)
            assert_true(cell(json, i, 1) == 0.25 && cell(json, i, 2) == 0.5 &&
                        cell(json, i, 3) == 0.75);
        json_decref(json);
    }
}

static void a_burst_is_forgotten_after_a_day(void **state)
{
    (void)state;
    memset(&history, 0, sizeof history);
    lk_history_add(&history, now_s, 0.5);
    for (int64_t age_s = LK_HISTORY_S - 1; age_s <= LK_HISTORY_S; age_s++) {
        json_t *json = lk_history_to_json(&history, now_s + age_s);
        assert_int_equal(json_array_size(json_object_get(json, "points")), age_s < LK_HISTORY_S);
        json_decref(json);
    }
}

static void an_unknown_value_is_a_gap_but_hides_no_known_one(void **state)
{
    (void)state;
    memset(&history, 0, sizeof history);
    const double values[3][2] = {{NAN, 7}, {NAN, NAN}, {9, NAN}};
    for (int i = 0; i < 6; i++)
        lk_history_add(&history, i / 2 + 1, values[i / 2][i % 2]);
    json_t *json = lk_history_to_json(&history, 3);
    json_t *expected =
        json_loads("[[1, 7.0, 7.0, 7.0], [2, null, null, null], [3, 9.0, 9.0, 9.0]]", 0, NULL);
    assert_true(json_equal(json_object_get(json, "points"), expected));
    json_decref(json);
    json_decref(expected);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(order_and_repeats_do_not_matter),
        cmocka_unit_test(any_span_is_a_few_hundred_points_that_keep_the_extremes),
        cmocka_unit_test(a_burst_is_forgotten_after_a_day),
        cmocka_unit_test(an_unknown_value_is_a_gap_but_hides_no_known_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
