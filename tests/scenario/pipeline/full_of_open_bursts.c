/* Tests the pipeline when open bursts fill memory, so that waiting would block their own frames. */
#include "tests/support/pipeline_fixture.h"

static pipeline_fixture *fill_with_open_bursts(bool senders_can_retry)
{
    pipeline_fixture *channel =
        fixture_new((fixture_options){.memory_bursts = 2, .senders_can_retry = senders_can_retry});
    fixture_send(channel, "oldest", 0, 1);
    fixture_send(channel, "newer", 0, 1);
    fixture_send(channel, "oldest", 1, 2);
    return channel;
}

static void a_router_tells_a_new_bursts_sender_to_retry(void **state)
{
    (void)state;
    pipeline_fixture *channel = fill_with_open_bursts(true);
    assert_int_equal(fixture_offer(channel, fixture_frame(channel, "new", 0, 1)), LK_RETRY);
    assert_contains(channel->reason.text, "2 open ones fill memory_mib");
    assert_none_closed(channel);

    fixture_send(channel, "oldest", 2, 3);
    fixture_send(channel, "oldest", 3, 4);
    assert_closed(channel, "oldest", "BBGG");
    fixture_send(channel, "new", 0, 1);
    assert_int_equal(fixture_stats(channel).evictions, 0);
    fixture_free(channel);
}

static void retries_do_not_hold_up_time_outs(void **state)
{
    (void)state;
    pipeline_fixture *channel = fill_with_open_bursts(true);
    assert_int_equal(fixture_offer(channel, fixture_frame(channel, "new", 0, 1)), LK_RETRY);
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS);
    assert_closed(channel, "oldest", "GG--");
    fixture_free(channel);
}

static void a_pull_socket_closes_the_oldest_and_no_other(void **state)
{
    (void)state;
    pipeline_fixture *channel = fill_with_open_bursts(false);
    for (int attempt = 0; attempt < 3; attempt++)
        assert_int_equal(fixture_offer(channel, fixture_frame(channel, "new", 0, 1)), LK_WAIT);
    assert_closed(channel, "oldest", "GG--");
    assert_none_closed(channel);

    fixture_send(channel, "new", 0, 1);
    assert_int_equal(fixture_stats(channel).evictions, 1);
    assert_int_equal(fixture_stats(channel).open_bursts, 2);
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_router_tells_a_new_bursts_sender_to_retry),
        cmocka_unit_test(retries_do_not_hold_up_time_outs),
        cmocka_unit_test(a_pull_socket_closes_the_oldest_and_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
