/* Tests the pipeline when memory is full of bursts that are closed and not yet written. */
#include "tests/support/pipeline_fixture.h"

static void a_new_burst_waits_until_a_burst_is_released(void **state)
{
    (void)state;
    pipeline_fixture *channel =
        fixture_new((fixture_options){.memory_bursts = 1, .senders_can_retry = true});
    fixture_send_burst(channel, "a", 1);
    assert_int_equal(fixture_offer(channel, fixture_frame(channel, "b", 0, 1)), LK_WAIT);

    lk_burst *being_written = fixture_take(channel);
    assert_int_equal(fixture_offer(channel, fixture_frame(channel, "b", 0, 1)), LK_WAIT);
    lk_pipeline_release(channel->pipeline, being_written);

    fixture_send_burst(channel, "b", 1);
    assert_closed(channel, "b", "BBGG");
    assert_int_equal(fixture_stats(channel).frames, 2 * FIXTURE_FRAMES);
    fixture_free(channel);
}

static void time_outs_are_paused_during_the_wait(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){.memory_bursts = 2});
    fixture_send_burst(channel, "closed", 1);
    fixture_send(channel, "open", 0, 1);
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS - 300);

    for (int attempt = 0; attempt < 3; attempt++) {
        assert_int_equal(fixture_offer(channel, fixture_frame(channel, "new", 0, 1)), LK_WAIT);
        assert_int_equal(fixture_advance_clock(channel, 10 * FIXTURE_TIMEOUT_MS), INT64_MAX);
    }
    assert_closed(channel, "closed", "BBGG");
    fixture_send(channel, "new", 0, 1);

    fixture_advance_clock(channel, 299);
    assert_none_closed(channel);
    fixture_advance_clock(channel, 1);
    assert_closed(channel, "open", "G---");
    assert_int_equal(fixture_stats(channel).evictions, 0);
    fixture_free(channel);
}

static void a_burst_that_can_never_fit_is_refused_at_once(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){.memory_bursts = 1});
    fixture_send_burst(channel, "a", 1);
    lk_frame frame = fixture_frame(channel, "b", 0, 1);
    frame.count = FIXTURE_FRAMES + 1;
    assert_int_equal(fixture_offer(channel, frame), LK_REFUSED);
    assert_contains(channel->reason.text, "memory_mib");
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_burst_waits_until_a_burst_is_released),
        cmocka_unit_test(time_outs_are_paused_during_the_wait),
        cmocka_unit_test(a_burst_that_can_never_fit_is_refused_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
