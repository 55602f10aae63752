/* Tests the pipeline when the daemon stops while bursts are open. */
#include "tests/support/pipeline_fixture.h"

static pipeline_fixture *seal_with_an_open_burst(void)
{
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    fixture_send(channel, "open", 0, 1);
    lk_pipeline_seal(channel->pipeline);
    return channel;
}

static void an_open_burst_may_finish_but_no_other_may_start(void **state)
{
    (void)state;
    pipeline_fixture *channel = seal_with_an_open_burst();
    assert_int_equal(fixture_offer(channel, fixture_frame(channel, "new", 0, 1)), LK_RETRY);
    assert_contains(channel->reason.text, "stopping");

    fixture_send_burst(channel, "open", 1);
    assert_closed(channel, "open", "BBGG");
    assert_int_equal(fixture_stats(channel).open_bursts, 0);
    fixture_free(channel);
}

static void new_frames_postpone_the_time_out_but_repeats_do_not(void **state)
{
    (void)state;
    pipeline_fixture *channel = seal_with_an_open_burst();
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS - 1);
    fixture_send(channel, "open", 1, 2);
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS - 1);
    assert_none_closed(channel);

    fixture_send(channel, "open", 1, 2);
    fixture_advance_clock(channel, 1);
    assert_closed(channel, "open", "GG--");
    fixture_free(channel);
}

static void a_flush_ranks_what_has_come(void **state)
{
    (void)state;
    pipeline_fixture *channel = seal_with_an_open_burst();
    lk_pipeline_flush(channel->pipeline);
    assert_closed(channel, "open", "G---");
    assert_int_equal(fixture_stats(channel).timeouts, 0);
    assert_int_equal(fixture_stats(channel).used_bytes, 0);
    fixture_free(channel);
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
