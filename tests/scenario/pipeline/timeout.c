/* Tests the time-out of a burst whose camera stops sending in the middle. */
#include "daemon/archive/manifest.h"
#include "tests/support/rig.h"

static void the_time_out_counts_from_each_bursts_latest_frame(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){0});
    rig_send(channel, "a", 0, 1);
    rig_wait(channel, 100);
    rig_send(channel, "b", 0, 1);
    rig_wait(channel, 100);
    rig_send(channel, "a", 2, 2);

    assert_int_equal(rig_wait(channel, 899), 1100 * LK_NS_PER_MS);
    assert_none_closed(channel);
    assert_int_equal(rig_wait(channel, 1), 1200 * LK_NS_PER_MS);
    assert_closed(channel, "b", "G---");
    assert_none_closed(channel);
    assert_int_equal(rig_wait(channel, 100), INT64_MAX);
    assert_closed(channel, "a", "G-G-");

    assert_int_equal(rig_stats(channel).timeouts, 2);
    assert_int_equal(rig_stats(channel).frames, 3);
    assert_int_equal(rig_stats(channel).used_bytes, 0);
    rig_free(channel);
}

static void the_counts_of_a_short_burst_add_up(void **state)
{
    (void)state;
    rig *channel = rig_new((rig_options){0});
    for (int i = 0; i < 7; i++) {
        lk_frame frame = rig_frame(channel, "a", i, i);
        frame.count = 10;
        assert_int_equal(rig_offer(channel, frame), LK_TAKEN);
    }
    rig_wait(channel, RIG_TIMEOUT_MS);

    lk_burst *burst = rig_take(channel);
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
    rig_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_time_out_counts_from_each_bursts_latest_frame),
        cmocka_unit_test(the_counts_of_a_short_burst_add_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
