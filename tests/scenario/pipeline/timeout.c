/* Tests the time-out of a burst whose camera stops sending in the middle. */
#include "daemon/archive/manifest.h"
#include "tests/support/pipeline_fixture.h"

static void the_time_out_counts_from_each_bursts_latest_frame(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    fixture_send(channel, "a", 0, 1);
    fixture_advance_clock(channel, 100);
    fixture_send(channel, "b", 0, 1);
    fixture_advance_clock(channel, 100);
    fixture_send(channel, "a", 2, 2);

    assert_int_equal(fixture_advance_clock(channel, 899), 1100 * LK_NS_PER_MS);
    assert_none_closed(channel);
    assert_int_equal(fixture_advance_clock(channel, 1), 1200 * LK_NS_PER_MS);
    assert_closed(channel, "b", "G---");
    assert_none_closed(channel);
    assert_int_equal(fixture_advance_clock(channel, 100), INT64_MAX);
    assert_closed(channel, "a", "G-G-");

    assert_int_equal(fixture_stats(channel).timeouts, 2);
    assert_int_equal(fixture_stats(channel).frames, 3);
    assert_int_equal(fixture_stats(channel).used_bytes, 0);
    fixture_free(channel);
}

static void the_counts_of_a_short_burst_add_up(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    for (int i = 0; i < 7; i++) {
        lk_frame frame = fixture_frame(channel, "a", i, i);
        frame.count = 10;
        assert_int_equal(fixture_offer(channel, frame), LK_ACCEPTED);
    }
    fixture_advance_clock(channel, FIXTURE_TIMEOUT_MS);

    lk_burst *burst = fixture_take(channel);
    lk_manifest *manifest = lk_manifest_new(burst, "camera", "a");
    json_t *event = lk_manifest_ranked_event(manifest);
    json_t *counts = json_pack("{s:i, s:i, s:i, s:i, s:i, s:i}", "expected", 10, "good", 5, "bad",
                               1, "invalid", 1, "missing", 3, "unranked", 0);
    assert_string_equal(verdicts_of(burst), "IBGGGGG---");
    assert_true(json_equal(json_object_get(event, "counts"), counts));
    assert_int_equal(json_array_size(json_object_get(event, "frames")), 10);

    json_decref(counts);
    json_decref(event);
    lk_manifest_unref(manifest);
    lk_pipeline_release(channel->pipeline, burst);
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_time_out_counts_from_each_bursts_latest_frame),
        cmocka_unit_test(the_counts_of_a_short_burst_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
