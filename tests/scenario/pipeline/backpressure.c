/* Tests the pipeline when memory is full of bursts that are closed and not yet written. */
#include "tests/support/rig.h"

static void a_new_burst_waits_until_a_burst_is_released(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){.memory_bursts = 1, .senders_can_retry = true});
    rig_send_burst(channel, "a", 1);
    assert_int_equal(rig_offer(channel, rig_frame(channel, "b", 0, 1)), LK_WAIT);

    lk_burst *being_written = rig_take(channel);
    assert_int_equal(rig_offer(channel, rig_frame(channel, "b", 0, 1)), LK_WAIT);
    lk_pipeline_release(channel->pipeline, being_written);

    rig_send_burst(channel, "b", 1);
    assert_closed(channel, "b", "BBGG");
    assert_int_equal(rig_stats(channel).frames, 2 * RIG_FRAMES);
    rig_free(channel);
}

static void time_outs_are_paused_during_the_wait(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){.memory_bursts = 2});
    rig_send_burst(channel, "closed", 1);
    rig_send(channel, "open", 0, 1);
    rig_wait(channel, RIG_TIMEOUT_MS - 300);

    for (int attempt = 0; attempt < 3; attempt++) {
        assert_int_equal(rig_offer(channel, rig_frame(channel, "new", 0, 1)), LK_WAIT);
        assert_int_equal(rig_wait(channel, 10 * RIG_TIMEOUT_MS), INT64_MAX);
    }
    assert_closed(channel, "closed", "BBGG");
    rig_send(channel, "new", 0, 1);

    rig_wait(channel, 299);
    assert_none_closed(channel);
    rig_wait(channel, 1);
    assert_closed(channel, "open", "G---");
    assert_int_equal(rig_stats(channel).evictions, 0);
    rig_free(channel);
}

static void a_burst_that_can_never_fit_is_refused_at_once(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){.memory_bursts = 1});
    rig_send_burst(channel, "a", 1);
    lk_frame frame = rig_frame(channel, "b", 0, 1);
    frame.count = RIG_FRAMES + 1;
    assert_int_equal(rig_offer(channel, frame), LK_REFUSED);
    assert_contains(channel->reason.text, "memory_mib");
    rig_free(channel);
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
