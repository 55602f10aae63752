/* Tests that a post-stage works through its backlog in order, and retries the bursts that fail. */
#include <unistd.h>

#include "daemon/post/stage_queue.h"
#include "daemon/util/text.h"
#include "tests/support/pipeline_fixture.h"
#include "tests/support/scratch.h"

static pipeline_fixture *channel;
static lk_path root;
static lk_store archive;
static lk_settings settings;
static lk_post_devices devices;
static lk_stage_queue stage_queue;
static lk_error error;
static int writes;

static bool count_write(void *context, lk_stage stage, int64_t bytes, lk_error *refusal)
{
    (void)context, (void)stage, (void)bytes, (void)refusal;
    writes++;
    return true;
}

/* Opens the store and the backlog afresh, as a new process would. */
static void start(void)
{
    archive = (lk_store){.backlog.stages = 1 << LK_WAVELET};
    assert_ok(lk_store_init(&archive, &settings.output, "camera", &error), &error);
    assert_ok(lk_backlog_open(&archive.backlog, &archive.layout, &error), &error);
    lk_stage_queue_reset(&stage_queue);
    stage_queue.store = &archive;
    stage_queue.request = (lk_post_request){.stage = LK_WAVELET,
                                            .post_params = &settings.defaults.post,
                                            .params = &settings.defaults.params,
                                            .devices = &devices,
                                            .may_write = count_write};
    writes = 0;
}

static int set_up(void **state)
{
    (void)state;
    root = scratch_make();
    channel = fixture_new((fixture_options){0});
    lk_settings_init(&settings);
    settings.defaults.threads = 1;
    lk_append(settings.output.root, sizeof settings.output.root, "%s", root.text);
    start();
    return !lk_post_devices_open(&devices, &settings.defaults, false, NULL, &error);
}

static int tear_down(void **state)
{
    (void)state;
    lk_stage_queue_reset(&stage_queue);
    lk_post_devices_close(&devices);
    fixture_free(channel);
    scratch_remove(&root);
    return 0;
}

/* Stores a burst that is given as one digit of contrast for each frame, or - for a missing one. */
static bool store(const char *id, const char *frames)
{
    for (int i = 0; i < FIXTURE_FRAMES; i++)
        if (frames[i] != '-')
            fixture_send(channel, id, i, frames[i] - '0');
    lk_pipeline_flush(channel->pipeline);
    lk_burst *burst = fixture_take(channel);
    lk_manifest *manifest = lk_store_write(&archive, burst, &error);
    const bool stored = manifest != NULL;
    lk_manifest_unref(manifest);
    lk_pipeline_release(channel->pipeline, burst);
    return stored;
}

static int64_t backlog_length(void)
{
    return lk_backlog_length(&archive.backlog, LK_WAVELET);
}

/* Runs the stage queue until it is idle at that time. Returns the names of the processed bursts. */
static const char *work_at(int second)
{
    static char names[256];
    const int64_t now_ns = second * LK_NS_PER_S;
    names[0] = '\0';
    while (lk_stage_queue_is_ready(&stage_queue, now_ns)) {
        const lk_post_result *result = lk_stage_queue_step(&stage_queue, now_ns, &error);
        if (!result)
            continue;
        lk_append(names, sizeof names, "%s ", result->manifest->name);
        lk_stage_queue_acknowledge(&stage_queue, now_ns);
    }
    return names;
}

static lk_path path_to(const char *name)
{
    return lk_path_of("%s/%s", root.text, name);
}

static void only_bursts_with_new_good_frames_enter_the_backlog(void **state)
{
    (void)state;
    assert_true(store("a", "12-4"));
    assert_true(store("a", "12-4"));     /* a repeat */
    assert_true(store("a", "1234"));     /* with a late frame, which is ranked too */
    assert_true(store("blank", "0000")); /* none is good */
    assert_true(store("a", "5678"));
    assert_int_equal(backlog_length(), 3);
    assert_string_equal(work_at(0), "a a a~2 ");
    assert_int_equal(backlog_length(), 0);
}

static void a_burst_whose_manifest_fails_stays_out_of_the_backlog(void **state)
{
    (void)state;
    const lk_path part = path_to("manifests/camera/20260314/a.json" LK_PART);
    assert_ok(lk_make_folder(part.text, &error), &error);
    assert_false(store("a", "1234"));
    start();
    assert_int_equal(backlog_length(), 0);
    rmdir(part.text);
    assert_true(store("a", "1234"));
    assert_string_equal(work_at(0), "a ");
}

static void a_crash_just_before_the_manifest_leaves_a_backlog_entry_that_is_dropped(void **state)
{
    (void)state;
    const lk_burst_address lost = {"20260314", "lost"};
    assert_ok(lk_backlog_begin(&archive.backlog, NULL, 1 << LK_WAVELET, &lost, &error), &error);
    assert_false(lk_stage_queue_is_ready(&stage_queue, 0)); /* its manifest may yet come */
    start();
    assert_true(store("a", "1234"));
    assert_int_equal(backlog_length(), 2);
    assert_string_equal(work_at(0), "a ");
    assert_int_equal(backlog_length(), 0);
    assert_null(lk_stage_queue_error(&stage_queue));
}

static void a_backlog_longer_than_a_batch_keeps_its_order_over_a_restart(void **state)
{
    enum { ENTRIES = 2 * LK_BACKLOG_BATCH + 5 };
    (void)state;
    for (int i = 1; i <= ENTRIES; i++) {
        lk_burst_address address = {"20260314", ""};
        lk_append(address.name, sizeof address.name, "%d.x~2", ENTRIES - i);
        assert_ok(lk_backlog_begin(&archive.backlog, NULL, 1 << LK_WAVELET, &address, &error),
                  &error);
        lk_backlog_end(&archive.backlog, NULL, 1 << LK_WAVELET, &address, true);
    }
    start();
    lk_backlog_cursor cursor = {0};
    lk_backlog_entry backlog_entry;
    for (int left = ENTRIES; left > 0; left--) {
        assert_int_equal(backlog_length(), left);
        assert_true(lk_backlog_next(&archive.backlog, NULL, LK_WAVELET, &cursor, ENTRIES,
                                    &backlog_entry, &error));
        assert_string_equal(backlog_entry.address.name, lk_path_of("%d.x~2", left - 1).text);
        assert_ok(lk_backlog_remove(&archive.backlog, NULL, LK_WAVELET, &backlog_entry, &error),
                  &error);
    }
    assert_true(lk_backlog_next(&archive.backlog, NULL, LK_WAVELET, &cursor, ENTRIES,
                                &backlog_entry, &error));
    assert_int_equal(backlog_entry.number, 0);
}

static void a_restart_within_a_burst_writes_only_what_is_missing(void **state)
{
    (void)state;
    assert_true(store("a", "1243"));
    while (writes == 0 && lk_stage_queue_is_ready(&stage_queue, 0))
        assert_null(lk_stage_queue_step(&stage_queue, 0, &error));
    lk_stage_queue_reset(&stage_queue); /* This ends the write that has begun. */
    assert_true(lk_exists(path_to("denoised/camera/20260314/a/0002.wavelet.fits").text));
    start();
    assert_string_equal(work_at(0), "a ");
    assert_int_equal(writes, 1);
    assert_true(lk_exists(path_to("denoised/camera/20260314/a/0003.wavelet.fits").text));
}

static void a_burst_that_fails_is_tried_ever_more_rarely_and_holds_up_no_other(void **state)
{
    (void)state;
    const lk_path obstacle = path_to("denoised/camera/20260314/a");
    assert_ok(lk_save_in(NULL, obstacle.text, "in the way", LK_SAVE_NEW, &error), &error);
    assert_true(store("a", "1234") && store("b", "1234"));
    assert_string_equal(work_at(0), "b ");
    assert_non_null(strstr(lk_stage_queue_error(&stage_queue), "burst a: cannot make the folder"));

    char tries[256] = "";
    for (int second = 1; second < 200; second++) {
        writes = 0;
        work_at(second);
        if (writes > 0)
            lk_append(tries, sizeof tries, "%d ", second);
    }
    assert_string_equal(tries, "1 3 7 15 31 63 127 191 ");
    assert_true(store("c", "1234"));
    assert_string_equal(work_at(200), "c ");

    unlink(obstacle.text);
    assert_string_equal(work_at(255), "a ");
    assert_null(lk_stage_queue_error(&stage_queue));
    assert_int_equal(backlog_length(), 0);
}

#define backlog_test(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        backlog_test(only_bursts_with_new_good_frames_enter_the_backlog),
        backlog_test(a_burst_whose_manifest_fails_stays_out_of_the_backlog),
        backlog_test(a_crash_just_before_the_manifest_leaves_a_backlog_entry_that_is_dropped),
        backlog_test(a_backlog_longer_than_a_batch_keeps_its_order_over_a_restart),
        backlog_test(a_restart_within_a_burst_writes_only_what_is_missing),
        backlog_test(a_burst_that_fails_is_tried_ever_more_rarely_and_holds_up_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
