/* Tests that a spool is recovered although a post-stage is reading the memory that it needs. */
#include <pthread.h>
#include <time.h>

#include "daemon/archive/spool.h"
#include "daemon/service/paused_bursts.h"
#include "daemon/util/text.h"
#include "tests/support/pipeline_fixture.h"
#include "tests/support/scratch.h"

/* Acts as a post-stage that is still copying from `argument` when the pipeline evicts it. */
static void *read_until_evicted(void *argument)
{
    lk_burst *burst = argument;
    while (burst->references > 2) /* the pipeline's, the cache's and this thread's */
        nanosleep(&(struct timespec){.tv_nsec = LK_NS_PER_MS}, NULL);
    lk_burst_unref(burst);
    return NULL;
}

static void a_spool_waits_for_the_memory_of_a_cached_burst(void **state)
{
    (void)state;
    const lk_path root = scratch_make();
    lk_output output = {0};
    lk_store store;
    lk_error error;
    lk_append(output.root, sizeof output.root, "%s", root.text);
    assert_ok(lk_store_init(&store, &output, "camera", &error), &error);
    pipeline_fixture *channel = fixture_new((fixture_options){.memory_bursts = 1});
    lk_frame frame = fixture_frame(channel, "paused", 0, 11);
    frame.count = FIXTURE_FRAMES;
    assert_ok(lk_spool_append(&store, 1, &frame, 1, &error), &error);

    fixture_send_burst(channel, "cached", 1);
    lk_burst *cached = fixture_take(channel);
    lk_burst_cache_put(channel->cache, "cached", cached);
    lk_pipeline_release(channel->pipeline, cached);
    pthread_t post_stage;
    assert_int_equal(pthread_create(&post_stage, NULL, read_until_evicted, lk_burst_ref(cached)),
                     0);

    lk_paused_bursts *paused = lk_paused_bursts_open(&store, &error);
    assert_ok(paused, &error);
    lk_spool_cursor cursor = {0};
    assert_true(lk_paused_bursts_read_spool(paused, channel->pipeline, &cursor));
    pthread_join(post_stage, NULL);
    assert_ok(cursor.read_in_full, &cursor.error);
    lk_pipeline_flush(channel->pipeline);
    assert_closed(channel, "paused", "G---");

    lk_paused_bursts_close(paused);
    fixture_free(channel);
    scratch_remove(&root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_spool_waits_for_the_memory_of_a_cached_burst),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
