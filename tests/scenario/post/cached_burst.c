/* Tests that post-stages take a burst from the burst cache for as long as it is there. */
#include <fcntl.h>
#include <unistd.h>

#include "daemon/post/stage_queue.h"
#include "daemon/util/text.h"
#include "tests/support/pipeline_fixture.h"
#include "tests/support/scratch.h"

enum { STAGES = 1U << LK_WAVELET | 1U << LK_STACK, GOOD_FRAMES = FIXTURE_FRAMES / 2 };

static pipeline_fixture *channel;
static lk_path root;
static lk_store archive;
static lk_settings settings;
static lk_post_devices devices;
static lk_burst_cache *cache;
static lk_burst *burst;
static lk_manifest *manifest;
static lk_error error;
static bool evict_at_first_write;

static bool may_write(void *context, lk_stage stage, int64_t bytes, lk_error *refusal)
{
    (void)context, (void)stage, (void)bytes, (void)refusal;
    if (evict_at_first_write)
        lk_burst_cache_evict(cache, burst);
    return true;
}

/* Any frame whose pixels are now read from its file is skipped, since its digest is wrong. */
static void damage_stored_pixels(void)
{
    for (int i = 0; i < FIXTURE_FRAMES; i++) {
        const int fd = open(manifest->frames[i].path, O_WRONLY | O_CLOEXEC);
        assert_true(fd >= 0);
        assert_int_equal(
            pwrite(fd, "oops", 4, lseek(fd, 0, SEEK_END) - FIXTURE_SIDE * FIXTURE_SIDE), 4);
        close(fd);
    }
}

/* Stores and caches a burst whose best frame is the last. */
static int set_up(void **state)
{
    (void)state;
    root = scratch_make();
    lk_settings_init(&settings);
    settings.defaults.threads = 1;
    settings.defaults.post.stages = STAGES;
    lk_append(settings.output.root, sizeof settings.output.root, "%s", root.text);
    archive = (lk_store){.backlog.stages = STAGES};
    assert_ok(lk_store_init(&archive, &settings.output, "camera", &error), &error);
    assert_ok(lk_backlog_open(&archive.backlog, &archive.layout, &error), &error);

    channel = fixture_new((fixture_options){0});
    fixture_send_burst(channel, "a", 1);
    burst = fixture_take(channel);
    burst->params.post_stages = STAGES;
    manifest = lk_store_write(&archive, burst, &error);
    assert_ok(manifest, &error);
    cache = lk_burst_cache_new();
    lk_burst_cache_put(cache, manifest->name, burst);
    evict_at_first_write = false;
    return !lk_post_devices_open(&devices, &settings.defaults, false, NULL, &error);
}

static int tear_down(void **state)
{
    (void)state;
    lk_post_devices_close(&devices);
    lk_burst_cache_free(cache);
    lk_manifest_unref(manifest);
    lk_pipeline_release(channel->pipeline, burst);
    fixture_free(channel);
    scratch_remove(&root);
    return 0;
}

/* Takes the burst through a stage, and returns how many frames went into its products. */
static int process(lk_stage stage)
{
    lk_stage_queue queue = {.store = &archive,
                            .request = {.stage = stage,
                                        .post_params = &settings.defaults.post,
                                        .params = &settings.defaults.params,
                                        .devices = &devices,
                                        .cache = cache,
                                        .may_write = may_write}};
    int used = 0;
    while (lk_stage_queue_is_ready(&queue, 0)) {
        const lk_post_result *result = lk_stage_queue_step(&queue, 0, &error);
        for (int i = 0; result && i < result->frame_count; i++)
            used += result->frames[i].is_used;
        if (result)
            lk_stage_queue_acknowledge(&queue, 0);
    }
    assert_int_equal(lk_backlog_length(&archive.backlog, stage), 0);
    return used;
}

static bool is_cached(void)
{
    lk_burst *found = lk_burst_cache_get(cache, manifest->name);
    lk_burst_unref(found);
    return found != NULL;
}

static void no_pixels_are_read_and_the_last_stage_drops_the_burst(void **state)
{
    (void)state;
    damage_stored_pixels();
    assert_int_equal(process(LK_WAVELET), GOOD_FRAMES);
    assert_true(is_cached());
    assert_true(process(LK_STACK) > 0);
    assert_false(is_cached());
}

static void a_stage_that_is_off_does_not_keep_the_burst(void **state)
{
    (void)state;
    settings.defaults.post.stages = 1U << LK_WAVELET;
    assert_int_equal(process(LK_WAVELET), GOOD_FRAMES);
    assert_false(is_cached());
}

static void a_job_goes_on_from_the_files_after_an_eviction(void **state)
{
    (void)state;
    evict_at_first_write = true;
    assert_int_equal(process(LK_WAVELET), GOOD_FRAMES);
}

static void an_evicted_burst_is_not_touched_again(void **state)
{
    (void)state;
    evict_at_first_write = true;
    damage_stored_pixels();
    assert_int_equal(process(LK_WAVELET), 1);
    assert_non_null(strstr(error.text, "digest"));
}

static void other_pixels_under_the_same_name_are_ignored(void **state)
{
    (void)state;
    damage_stored_pixels();
    for (int i = 0; i < FIXTURE_FRAMES; i++)
        burst->slots[i].digest.low++;
    assert_int_equal(process(LK_WAVELET), 0);
}

#define cache_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cache_test(no_pixels_are_read_and_the_last_stage_drops_the_burst),
        cache_test(a_stage_that_is_off_does_not_keep_the_burst),
        cache_test(a_job_goes_on_from_the_files_after_an_eviction),
        cache_test(an_evicted_burst_is_not_touched_again),
        cache_test(other_pixels_under_the_same_name_are_ignored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
