/* Tests the bursts of a camera that only numbers its frames, drops some, and starts again. */
#include "tests/support/pipeline_fixture.h"

/* Sends the numbers from `first` to `last`, each sharper than any frame before. */
static void count_up(pipeline_fixture *channel, int first, int last, const char *run)
{
    for (int number = first; number <= last; number++) {
        lk_frame frame = fixture_frame(channel, "", -1, 1 + (int)fixture_stats(channel).frames);
        frame.number = number;
        frame.run = run;
        assert_int_equal(fixture_offer(channel, frame), LK_ACCEPTED);
    }
}

static void a_restart_closes_the_open_burst_and_is_counted_from_there(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    count_up(channel, 1, 6, NULL);
    assert_closed(channel, "1", "BBGG");
    assert_int_equal(fixture_stats(channel).restarts, 0);

    count_up(channel, 2, 2, NULL);
    assert_closed(channel, "5", "GG--");
    count_up(channel, 3, 5, NULL);
    assert_closed(channel, "2", "BBGG");
    assert_int_equal(fixture_stats(channel).restarts, 1);
    fixture_free(channel);
}

static void each_run_has_its_own_count(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    for (int i = 0; i < 2 * FIXTURE_FRAMES; i++) {
        count_up(channel, i, i, "first");
        count_up(channel, 2 + i, 2 + i, "second");
    }
    assert_closed(channel, "0", "BBGG");
    assert_closed(channel, "2", "BBGG");
    assert_closed(channel, "4", "BBGG");
    assert_closed(channel, "6", "BBGG");
    fixture_free(channel);
}

static void an_acquisition_after_a_snapshot_is_counted_from_its_own_start(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    count_up(channel, 1, 1, NULL);
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS);
    assert_closed(channel, "1", "G---");
    count_up(channel, 2, 9, NULL);
    assert_closed(channel, "2", "BBGG");
    assert_closed(channel, "6", "BBGG");

    /* Frames were taken that the daemon never got. */
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS);
    count_up(channel, 12, 15, NULL);
    assert_closed(channel, "12", "BBGG");
    assert_int_equal(fixture_stats(channel).used_bytes, 0);
    fixture_free(channel);
}

static void frames_that_only_fill_up_a_paused_burst_are_its_rest(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    count_up(channel, 1, 2, NULL);
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS);
    assert_closed(channel, "1", "GG--");
    count_up(channel, 3, 4, NULL);
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS);
    assert_closed(channel, "1", "--GG");
    count_up(channel, 5, 8, NULL);
    assert_closed(channel, "5", "BBGG");
    fixture_free(channel);
}

static void a_slow_camera_starts_a_burst_after_it_was_idle(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    static const char *const expected[] = {"G---", "-G--", "--G-"};
    for (int i = 0; i < 3; i++) {
        count_up(channel, i, i, NULL);
        fixture_advance_clock(channel, 2 * FIXTURE_TIMEOUT_MS);
        assert_closed(channel, "0", expected[i]);
    }
    fixture_advance_clock(channel, 10 * FIXTURE_TIMEOUT_MS);
    count_up(channel, 3, 3, NULL);
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS);
    assert_closed(channel, "3", "G---");
    fixture_free(channel);
}

static void a_late_frame_completes_the_burst_before(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    count_up(channel, 0, 1, NULL);
    count_up(channel, 3, 5, NULL);
    assert_none_closed(channel);
    count_up(channel, 2, 2, NULL);
    assert_closed(channel, "0", "BBGG");
    fixture_free(channel);
}

static void a_jump_closes_older_numbered_bursts_and_counts_the_skipped(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    fixture_send(channel, "named", 0, 1);
    count_up(channel, 0, 2, NULL);
    count_up(channel, 13, 13, NULL);
    assert_closed(channel, "0", "BGG-");
    assert_none_closed(channel);
    assert_int_equal(fixture_stats(channel).skipped_bursts, 2);
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_restart_closes_the_open_burst_and_is_counted_from_there),
        cmocka_unit_test(each_run_has_its_own_count),
        cmocka_unit_test(an_acquisition_after_a_snapshot_is_counted_from_its_own_start),
        cmocka_unit_test(frames_that_only_fill_up_a_paused_burst_are_its_rest),
        cmocka_unit_test(a_slow_camera_starts_a_burst_after_it_was_idle),
        cmocka_unit_test(a_late_frame_completes_the_burst_before),
        cmocka_unit_test(a_jump_closes_older_numbered_bursts_and_counts_the_skipped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
