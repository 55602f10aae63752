/* Tests which burst and index each running frame number gets. */
#include "daemon/pipeline/frame_counter.h"

#include <inttypes.h>

#include "tests/support/check.h"

/* A frame, and the position that it must get. */
typedef struct step {
    int64_t number;
    char pixels; /* stands for its digest */
    int length;
    struct {
        int64_t first_number;
        int index, count;
        bool restarted;
        int64_t skipped_bursts;
    } expected;
} step;

static void assert_positions(const step *steps)
{
    static lk_frame_counter numbering;
    lk_frame_counter_reset(&numbering);
    for (const step *at = steps; at->length; at++) {
        const lk_digest digest = {.low = (uint64_t)at->pixels};
        const lk_burst_position got =
            lk_frame_counter_place(&numbering, at->number, digest, at->length);
        if (got.first_number != at->expected.first_number || got.index != at->expected.index ||
            got.count != at->expected.count || got.restarted != at->expected.restarted ||
            got.skipped_bursts != at->expected.skipped_bursts)
            fail_msg("step %td: number %" PRId64 " got {%" PRId64 ", %d, %d, %d, %" PRId64 "}",
                     at - steps, at->number, got.first_number, got.index, got.count, got.restarted,
                     got.skipped_bursts);
    }
}

static void bursts_are_counted_from_the_first_number_seen(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {17, 'a', 3, {17, 0, 3, true, 0}},
        {18, 'b', 3, {17, 1, 3, false, 0}},
        {19, 'c', 3, {17, 2, 3, false, 0}},
        {20, 'd', 3, {20, 0, 3, false, 0}},
        {24, 'e', 3, {23, 1, 3, false, 0}},
        {0},
    });
}

static void a_late_frame_keeps_its_position(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {0, 'a', 3, {0, 0, 3, true, 0}},
        {4, 'b', 3, {3, 1, 3, false, 0}},
        {2, 'c', 3, {0, 2, 3, false, 0}},
        {6, 'd', 3, {6, 0, 3, false, 0}},
        {0},
    });
}

static void a_repeat_reports_no_restart_or_skip_again(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {5, 'a', 3, {5, 0, 3, true, 0}},
        {5, 'a', 3, {5, 0, 3, false, 0}},
        {15, 'b', 3, {14, 1, 3, false, 2}},
        {15, 'b', 3, {14, 1, 3, false, 0}},
        {5, 'a', 3, {5, 0, 3, false, 0}},
        {0},
    });
}

static void other_pixels_under_a_known_number_restart_the_count(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {0, 'a', 3, {0, 0, 3, true, 0}},
        {1, 'b', 3, {0, 1, 3, false, 0}},
        {2, 'c', 3, {0, 2, 3, false, 0}},
        {1, 'x', 3, {1, 0, 3, true, 0}},
        {2, 'y', 3, {1, 1, 3, false, 0}},
        {0},
    });
}

static void a_number_before_the_first_or_far_behind_restarts_the_count(void **state)
{
    (void)state;
    enum { FAR = LK_MAX_RECENT_NUMBERS };
    assert_positions((const step[]){
        {9, 'a', 2, {9, 0, 2, true, 0}},
        {0, 'b', 2, {0, 0, 2, true, 0}},
        {FAR + 1, 'c', 2, {FAR, 1, 2, false, FAR / 2 - 1}},
        {2, 'd', 2, {2, 0, 2, false, 0}},
        {1, 'e', 2, {1, 0, 2, true, 0}},
        {0},
    });
}

static void only_whole_bursts_count_as_skipped(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {0, 'a', 10, {0, 0, 10, true, 0}},
        {19, 'b', 10, {10, 9, 10, false, 0}},
        {30, 'c', 10, {30, 0, 10, false, 1}},
        {99, 'd', 10, {90, 9, 10, false, 5}},
        {0},
    });
}

static void a_new_length_starts_with_the_next_burst(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {0, 'a', 3, {0, 0, 3, true, 0}},
        {2, 'b', 5, {0, 2, 3, false, 0}},
        {4, 'c', 5, {3, 1, 5, false, 0}},
        {8, 'd', 5, {8, 0, 5, false, 0}},
        {18, 'e', 2, {17, 1, 2, false, 2}},
        {0},
    });
}

static void a_late_frame_from_before_a_new_length_is_no_restart(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {0, 'a', 3, {0, 0, 3, true, 0}},
        {3, 'b', 5, {3, 0, 5, false, 0}},
        {2, 'c', 3, {0, 2, 3, false, 0}},
        {4, 'd', 5, {3, 1, 5, false, 0}},
        {0},
    });
}

static void the_largest_numbers_do_not_overflow(void **state)
{
    (void)state;
    assert_positions((const step[]){
        {INT64_MAX - 1, 'a', 100, {INT64_MAX - 1, 0, 100, true, 0}},
        {INT64_MAX, 'b', 100, {INT64_MAX - 1, 1, 100, false, 0}},
        {0, 'c', 1, {0, 0, 1, true, 0}},
        {INT64_MAX, 'd', 1, {INT64_MAX, 0, 1, false, INT64_MAX - 1}},
        {INT64_MAX, 'd', 1, {INT64_MAX, 0, 1, false, 0}},
        {0},
    });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bursts_are_counted_from_the_first_number_seen),
        cmocka_unit_test(a_late_frame_keeps_its_position),
        cmocka_unit_test(a_repeat_reports_no_restart_or_skip_again),
        cmocka_unit_test(other_pixels_under_a_known_number_restart_the_count),
        cmocka_unit_test(a_number_before_the_first_or_far_behind_restarts_the_count),
        cmocka_unit_test(only_whole_bursts_count_as_skipped),
        cmocka_unit_test(a_new_length_starts_with_the_next_burst),
        cmocka_unit_test(a_late_frame_from_before_a_new_length_is_no_restart),
        cmocka_unit_test(the_largest_numbers_do_not_overflow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
