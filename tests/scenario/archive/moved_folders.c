/* Folders are renamed at each step of a write in turn. No event names a file that is not there. */
#include <fts.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/post/stage_queue.h"
#include "daemon/util/text.h"
#include "tests/support/pipeline_fixture.h"
#include "tests/support/scratch.h"

enum { GOOD_FRAMES = 2, MIN_SYNCS = 4 };

static pipeline_fixture *channel;
static lk_burst *burst, *first_half;
static lk_path top, moving, away;
static lk_settings settings;
static lk_store archive;
static lk_post_devices devices;
static lk_stage_queue stage_queue;
static lk_error error;
static int syncs_until_move;
static bool replaces; /* whether an empty folder takes the place of the one that is moved */

/* This replaces the C library's fsync, with which every step of a write ends. */
int fsync(int fd)
{
    (void)fd;
    if (--syncs_until_move == 0 && rename(moving.text, away.text) == 0 && replaces)
        mkdir(moving.text, 0777);
    return 0;
}

static bool always(void *context, lk_stage stage, int64_t bytes, lk_error *refusal)
{
    (void)context, (void)stage, (void)bytes, (void)refusal;
    return true;
}

static void begin_trial(const char *folder)
{
    top = scratch_make();
    moving = lk_path_of("%s/%s", top.text, folder);
    away = lk_path_of("%s/away", top.text);
    syncs_until_move = 0;
    snprintf(settings.output.root, sizeof settings.output.root, "%s/root", top.text);
    archive = (lk_store){.backlog.stages = 1 << LK_WAVELET};
    assert_ok(lk_store_init(&archive, &settings.output, "camera", &error), &error);
    assert_ok(lk_backlog_open(&archive.backlog, &archive.layout, &error), &error);
    stage_queue = (lk_stage_queue){.store = &archive,
                                   .request = {.stage = LK_WAVELET,
                                               .post_params = &settings.defaults.post,
                                               .params = &settings.defaults.params,
                                               .devices = &devices,
                                               .may_write = always}};
}

/* Returns whether the job lasted until the move. */
static bool end_trial(void)
{
    lk_stage_queue_reset(&stage_queue);
    scratch_remove(&top);
    return syncs_until_move <= 0;
}

/* Counts the files in and below `folder`, except those in .luckyd. */
static int count_files(lk_path folder)
{
    FTS *walk = fts_open((char *[]){folder.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    int count = 0;
    for (const FTSENT *item; (item = fts_read(walk));)
        count += item->fts_info == FTS_F && !strstr(item->fts_path, "/.luckyd/");
    fts_close(walk);
    return count;
}

static bool try_store(const lk_burst *given)
{
    lk_manifest *manifest = lk_store_write(&archive, given, &error);
    const bool stored = manifest != NULL;
    for (int i = 0; stored && i < given->received; i++)
        assert_true(lk_exists(manifest->frames[i].path));
    assert_false(stored && manifest->repeat);
    assert_int_equal(archive.sink.recovered_files, 0);
    lk_manifest_unref(manifest);
    return stored;
}

/* Runs the stage queue until it is idle at that time. Returns how many bursts it processed. */
static int work_at(int second)
{
    const int64_t now_ns = second * LK_NS_PER_S;
    int processed = 0;
    while (lk_stage_queue_is_ready(&stage_queue, now_ns)) {
        lk_error loss;
        const lk_post_result *result = lk_stage_queue_step(&stage_queue, now_ns, &loss);
        assert_string_equal(loss.text, "");
        if (!result)
            continue;
        json_t *event = lk_post_result_event(result);
        const json_t *paths = json_object_get(event, "paths");
        for (int i = 0; i < GOOD_FRAMES; i++)
            assert_true(lk_exists(json_string_value(json_array_get(paths, i))));
        json_decref(event);
        lk_stage_queue_acknowledge(&stage_queue, now_ns);
        processed++;
    }
    return processed;
}

static bool store_while_moving(const char *folder, int sync)
{
    begin_trial(folder);
    syncs_until_move = sync;
    if (!try_store(burst)) {
        assert_int_equal(count_files(top), 0);
        if (strcmp(folder, "root") == 0 && !replaces) {
            assert_false(try_store(burst) || lk_exists(moving.text));
            assert_int_equal(rename(away.text, moving.text), 0);
        }
        assert_ok(try_store(burst), &error);
    }
    assert_int_equal(count_files(archive.layout.root), FIXTURE_FRAMES + 1);
    assert_int_equal(count_files(top), FIXTURE_FRAMES + 1);
    assert_int_equal(lk_backlog_length(&archive.backlog, LK_WAVELET), 1);
    return end_trial();
}

static void a_burst_is_stored_once_and_where_its_event_says(void **state)
{
    static const char *const folders[] = {"root", "root/good", "root/bad/camera/20260314",
                                          "root/manifests/camera"};
    (void)state;
    for (int i = 0; i < 2 * LK_LENGTH(folders); i++) {
        int sync = 1;
        replaces = i % 2;
        while (store_while_moving(folders[i / 2], sync))
            sync++;
        assert_true(sync > MIN_SYNCS);
    }
}

static bool replace_while_moving(int sync)
{
    begin_trial("root");
    assert_ok(try_store(first_half), &error);
    syncs_until_move = sync;
    if (!try_store(burst)) {
        assert_int_equal(rename(away.text, moving.text), 0);
        assert_ok(try_store(burst), &error);
    }
    assert_int_equal(count_files(top), FIXTURE_FRAMES + 2);
    return end_trial();
}

static void a_burst_that_is_ranked_again_is_no_repeat_when_its_root_is_back(void **state)
{
    (void)state;
    int sync = 1;
    replaces = false;
    while (replace_while_moving(sync))
        sync++;
    assert_true(sync > MIN_SYNCS);
}

static bool process_while_moving(int sync)
{
    begin_trial("root");
    assert_ok(try_store(burst), &error);
    syncs_until_move = sync;
    int processed = work_at(0) + work_at(10);
    if (lk_exists(away.text)) {
        assert_int_equal(processed, 0);
        assert_int_equal(rmdir(moving.text) == 0, replaces); /* nothing was made in its place */
        assert_int_equal(rename(away.text, moving.text), 0);
        lk_stage_queue_recount(&stage_queue); /* any opening of the store notices the root */
        processed = work_at(100);
    }
    assert_int_equal(processed, 1);
    assert_int_equal(count_files(archive.layout.folders[LK_DENOISED]), GOOD_FRAMES);
    assert_int_equal(lk_backlog_length(&archive.backlog, LK_WAVELET), 0);
    return end_trial();
}

static void a_post_stage_goes_on_when_its_root_is_back(void **state)
{
    (void)state;
    for (int i = 0; i < 2; i++) {
        int sync = 1;
        replaces = i;
        while (process_while_moving(sync))
            sync++;
        assert_true(sync > MIN_SYNCS);
    }
}

static int set_up(void **state)
{
    (void)state;
    channel = fixture_new((fixture_options){0});
    for (int i = 0; i < FIXTURE_FRAMES / 2; i++)
        fixture_send(channel, "a", i, 1 + i);
    lk_pipeline_flush(channel->pipeline);
    first_half = fixture_take(channel);
    fixture_send_burst(channel, "a", 1);
    burst = fixture_take(channel);
    lk_settings_init(&settings);
    settings.defaults.threads = 1;
    return !lk_post_devices_open(&devices, &settings.defaults, false, NULL, &error);
}

static int tear_down(void **state)
{
    (void)state;
    lk_post_devices_close(&devices);
    lk_pipeline_release(channel->pipeline, first_half);
    lk_pipeline_release(channel->pipeline, burst);
    fixture_free(channel);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_is_stored_once_and_where_its_event_says),
        cmocka_unit_test(a_burst_that_is_ranked_again_is_no_repeat_when_its_root_is_back),
        cmocka_unit_test(a_post_stage_goes_on_when_its_root_is_back),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
