/* Tests that bursts cached for the post-stages keep their pixels, and never hold up a new burst. */
#include "tests/support/pipeline_fixture.h"

/* Sends a burst, and caches and releases it as the daemon does once it is stored. */
static void store(pipeline_fixture *channel, const char *id, int contrast)
{
    fixture_send_burst(channel, id, contrast);
    lk_burst *burst = fixture_take(channel);
    lk_burst_cache_put(channel->cache, id, burst);
    lk_pipeline_release(channel->pipeline, burst);
}

static bool is_cached(pipeline_fixture *channel, const char *id)
{
    lk_burst *burst = lk_burst_cache_get(channel->cache, id);
    lk_burst_unref(burst);
    return burst != NULL;
}

static void assert_first_frame(pipeline_fixture *channel, const lk_burst *burst, int contrast)
{
    const lk_frame expected = fixture_frame(channel, burst->id, 0, contrast);
    assert_memory_equal(lk_burst_pixels(burst, 0), expected.pixels, sizeof channel->pixels);
}

static void a_cached_burst_keeps_its_pixels_while_others_pass(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){.memory_bursts = 2});
    store(channel, "old", 1);
    for (int i = 0; i < 8; i++) {
        fixture_send_burst(channel, "new", 10 + 10 * i);
        assert_closed(channel, "new", "BBGG");
    }
    lk_burst *burst = lk_burst_cache_get(channel->cache, "old");
    assert_first_frame(channel, burst, 1);
    lk_burst_unref(burst);
    assert_int_equal(fixture_stats(channel).used_bytes, 0);
    fixture_free(channel);
}

static void the_newest_cached_burst_is_evicted_for_a_new_one(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){.memory_bursts = 2});
    store(channel, "a", 1);
    store(channel, "b", 11);
    store(channel, "c", 21);
    assert_true(is_cached(channel, "a") && !is_cached(channel, "b") && is_cached(channel, "c"));
    fixture_free(channel);
}

static void memory_is_not_reused_while_a_post_stage_reads_it(void **state)
{
    (void)state;
    pipeline_fixture *channel =
        fixture_new((fixture_options){.memory_bursts = 1, .senders_can_retry = true});
    store(channel, "a", 1);
    lk_burst *being_read = lk_burst_cache_get(channel->cache, "a");
    assert_int_equal(fixture_offer(channel, fixture_frame(channel, "b", 0, 11)), LK_WAIT);
    assert_false(is_cached(channel, "a"));
    assert_first_frame(channel, being_read, 1);

    lk_burst_unref(being_read);
    assert_int_equal(fixture_advance_clock(channel, 0), channel->now_ns + LK_NS_PER_MS);
    fixture_send_burst(channel, "b", 11);
    assert_closed(channel, "b", "BBGG");
    fixture_free(channel);
}

static void a_burst_stored_again_replaces_the_cached_one(void **state)
{
    (void)state;
    pipeline_fixture *channel = fixture_new((fixture_options){0});
    store(channel, "a", 1);
    store(channel, "a", 11);
    lk_burst *burst = lk_burst_cache_get(channel->cache, "a");
    assert_first_frame(channel, burst, 11);
    lk_burst_unref(burst);
    lk_burst_cache_release(channel->cache, "a", 1U << LK_STACK);
    assert_false(is_cached(channel, "a"));
    fixture_free(channel);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cached_burst_keeps_its_pixels_while_others_pass),
        cmocka_unit_test(the_newest_cached_burst_is_evicted_for_a_new_one),
        cmocka_unit_test(memory_is_not_reused_while_a_post_stage_reads_it),
        cmocka_unit_test(a_burst_stored_again_replaces_the_cached_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
