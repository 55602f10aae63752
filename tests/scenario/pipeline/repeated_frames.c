/* Tests frames that come again while their burst is open: resent, or under a reused id. */
#include "tests/support/pipeline_fixture.h"

static void a_resent_burst_is_still_one_burst(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    fixture_send(channel, "a", 0, 1);
    fixture_send(channel, "a", 1, 2);
    fixture_send_burst(channel, "a", 1);

    assert_closed(channel, "a", "BBGG");
    assert_int_equal(fixture_stats(channel).repeats, 2);
    assert_int_equal(fixture_stats(channel).open_bursts, 0);
    fixture_free(channel);
}

static void the_same_id_in_another_run_is_another_burst(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    fixture_send(channel, "a", 0, 1);
    lk_frame frame = fixture_frame(channel, "a", 0, 1);
    frame.run = "second";
    assert_int_equal(fixture_offer(channel, frame), LK_ACCEPTED);
    assert_int_equal(fixture_stats(channel).open_bursts, 2);
    fixture_free(channel);
}

/* Leaves three frames open, then repeats the first and offers other pixels for the second. */
static lk_offer_result repeat_then_differ(pipeline_fixture *channel)
{
    for (int i = 0; i < 3; i++)
        fixture_send(channel, "a", i, 10 + i);
    fixture_send(channel, "a", 0, 10);
    return fixture_offer(channel, fixture_frame(channel, "a", 1, 1));
}

static void assert_new_burst_has_the_repeat(pipeline_fixture *channel)
{
    fixture_send(channel, "a", 2, 2);
    fixture_send(channel, "a", 3, 3);
    lk_pipeline_flush(channel->pipeline);
    assert_closed(channel, "a", "GBBG");
}

static void a_differing_frame_starts_a_new_burst_repeats_included(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    assert_int_equal(repeat_then_differ(channel), LK_ACCEPTED);
    assert_closed(channel, "a", "BGG-");
    assert_new_burst_has_the_repeat(channel);
    assert_int_equal(fixture_stats(channel).restarts, 1);
    fixture_free(channel);
}

static void repeats_are_included_though_the_new_burst_waits_for_memory(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){.memory_bursts = 2});
    fixture_send_burst(channel, "earlier", 1);
    assert_int_equal(repeat_then_differ(channel), LK_WAIT);
    assert_closed(channel, "earlier", "BBGG");
    fixture_send(channel, "a", 1, 1);
    assert_closed(channel, "a", "BGG-");
    assert_new_burst_has_the_repeat(channel);
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_resent_burst_is_still_one_burst),
        cmocka_unit_test(the_same_id_in_another_run_is_another_burst),
        cmocka_unit_test(a_differing_frame_starts_a_new_burst_repeats_included),
        cmocka_unit_test(repeats_are_included_though_the_new_burst_waits_for_memory),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
