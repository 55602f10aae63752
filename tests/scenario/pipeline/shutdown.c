/* Tests the pipeline when the daemon stops while bursts are open. */
#include "tests/support/rig.h"

static rig *seal_with_an_open_burst(void)
{
    rig *channel = rig_new((rig_options){0});
    rig_send(channel, "open", 0, 1);
    lk_pipeline_seal(channel->pipeline);
    return channel;
}

static void an_open_burst_may_finish_but_no_other_may_start(void **state)
{
    (void)state;
    rig *channel = seal_with_an_open_burst();
    assert_int_equal(rig_offer(channel, rig_frame(channel, "new", 0, 1)), LK_RETRY);
    assert_contains(channel->reason.text, "stopping");

    rig_send_burst(channel, "open", 1);
    assert_closed(channel, "open", "BBGG");
    assert_int_equal(rig_stats(channel).open_bursts, 0);
    rig_free(channel);
}

static void new_frames_postpone_the_time_out_but_repeats_do_not(void **state)
{
    (void)state;
    rig *channel = seal_with_an_open_burst();
    rig_wait(channel, RIG_TIMEOUT_MS - 1);
    rig_send(channel, "open", 1, 2);
    rig_wait(channel, RIG_TIMEOUT_MS - 1);
    assert_none_closed(channel);

    rig_send(channel, "open", 1, 2);
    rig_wait(channel, 1);
    assert_closed(channel, "open", "GG--");
    rig_free(channel);
}

static void a_flush_ranks_what_has_come(void **state)
{
    (void)state;
    rig *channel = seal_with_an_open_burst();
    lk_pipeline_flush(channel->pipeline);
    assert_closed(channel, "open", "G---");
    assert_int_equal(rig_stats(channel).timeouts, 0);
    assert_int_equal(rig_stats(channel).used_bytes, 0);
    rig_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_open_burst_may_finish_but_no_other_may_start),
        cmocka_unit_test(new_frames_postpone_the_time_out_but_repeats_do_not),
        cmocka_unit_test(a_flush_ranks_what_has_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
