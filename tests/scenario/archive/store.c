/* Bursts go from the pipeline to a folder, where nothing is stored twice or overwritten. */
#include <fts.h>

#include "daemon/archive/partial_burst.h"
#include "daemon/archive/store.h"
#include "daemon/util/text.h"
#include "tests/support/pipeline_fixture.h"
#include "tests/support/scratch.h"

#define GOOD "good/camera/20260314/"
#define BAD "bad/camera/20260314/"
#define MANIFESTS "manifests/camera/20260314/"

static pipeline_fixture *channel;
static lk_path root;
static lk_store archive;
static lk_error error;
static lk_manifest *stored; /* the result of the latest write */

static int open_store(void **state)
{
    (void)state;
    lk_output output = {0};
    root = scratch_make();
    channel = fixture_new((fixture_options){0});
    stored = NULL;
    lk_append(output.root, sizeof output.root, "%s", root.text);
    return !lk_store_init(&archive, &output, "camera", &error) ||
           !lk_store_recover(&archive, &error);
}

static int close_store(void **state)
{
    (void)state;
    lk_manifest_unref(stored);
    fixture_free(channel);
    scratch_remove(&root);
    assert_int_equal(archive.sink.recovered_files, 0);
    return 0;
}

static bool try_store(const lk_burst *burst)
{
    lk_manifest_unref(stored);
    stored = lk_store_write(&archive, burst, &error);
    return stored;
}

/* Stores a burst that is given as a digit of contrast a frame, or - for one that does not come. */
static void store(const char *id, const char *frames)
{
    for (int i = 0; i < FIXTURE_FRAMES; i++)
        if (frames[i] != '-')
            fixture_send(channel, id, i, frames[i] - '0');
    lk_pipeline_flush(channel->pipeline);
    lk_burst *burst = fixture_take(channel);
    lk_partial_burst earlier;
    assert_ok(lk_partial_burst_read(&earlier, &archive, burst, &error), &error);
    if (earlier.burst_length > 0) {
        lk_pipeline_merge(channel->pipeline, burst, &earlier);
        burst = fixture_take(channel);
    }
    lk_partial_burst_free(&earlier);
    assert_ok(try_store(burst), &error);
    lk_pipeline_release(channel->pipeline, burst);
}

/* Stores one frame without a time of day, which arrives at `arrival_s` since 1970. */
static void store_arrival(int index, int64_t arrival_s)
{
    lk_frame frame = fixture_frame(channel, "a", index, 1 + index);
    snprintf(frame.time, sizeof frame.time, "2026-03-14");
    frame.arrival_s = arrival_s;
    assert_int_equal(fixture_offer(channel, frame), LK_ACCEPTED);
    store("a", "----");
}

static lk_path path_to(const char *name)
{
    return lk_path_of("%s/%s", root.text, name);
}

static bool exists(const char *name)
{
    return lk_exists(path_to(name).text);
}

/* Counts the files in and below `folder`, except those in .luckyd. */
static int count_files(const char *folder)
{
    lk_path path = path_to(folder);
    FTS *walk = fts_open((char *[]){path.text, NULL}, FTS_PHYSICAL | FTS_NOCHDIR, NULL);
    int count = 0;
    for (const FTSENT *item; (item = fts_read(walk));)
        count += item->fts_info == FTS_F && !strstr(item->fts_path, "/.luckyd/");
    fts_close(walk);
    return count;
}

/* A manifest is the `stored` event and the settings. Reals are written to 15 digits in both. */
static void assert_manifest_is_the_event(const char *name)
{
    json_t *manifest, *event = lk_manifest_stored_event(stored);
    assert_ok(lk_load_json(path_to(name).text, &manifest, &error), &error);
    assert_int_equal(json_object_del(manifest, "settings"), 0);
    char *written = lk_json_dump(manifest), *returned = lk_json_dump(event);
    assert_string_equal(written, returned);
    free(returned);
    free(written);
    json_decref(event);
    json_decref(manifest);
}

static void a_new_burst_becomes_frames_and_a_manifest(void **state)
{
    (void)state;
    static const char *const files[FIXTURE_FRAMES] = {GOOD "a/0000.fits", BAD "a/0001.fits",
                                                      BAD "a/0002.fits", GOOD "a/0003.fits"};
    store("a", "5017");
    for (int i = 0; i < FIXTURE_FRAMES; i++) {
        assert_contains(stored->frames[i].path, files[i]);
        assert_true(exists(files[i]));
    }
    assert_manifest_is_the_event(MANIFESTS "a.json");
    assert_int_equal(count_files(""), FIXTURE_FRAMES + 1);
    assert_false(stored->repeat);
}

static void a_repeat_is_answered_but_not_stored_again(void **state)
{
    (void)state;
    store("a", "1234");
    store("a", "1234");
    assert_true(stored->repeat);
    store("a", "1---");
    assert_true(stored->repeat);
    assert_int_equal(stored->frames[0].verdict, LK_BAD);
    assert_int_equal(count_files(""), FIXTURE_FRAMES + 1);
}

static void a_reused_id_takes_the_next_suffix(void **state)
{
    (void)state;
    store("a", "1234");
    store("a", "1235");
    assert_string_equal(stored->id, "a");
    assert_string_equal(stored->name, "a~2");
    assert_true(exists(BAD "a~2/0000.fits"));
    assert_manifest_is_the_event(MANIFESTS "a~2.json");
    store("a", "1236");
    assert_string_equal(stored->name, "a~3");

    store("a", "1234");
    assert_true(stored->repeat);
    assert_string_equal(stored->name, "a");
    assert_int_equal(count_files(""), 3 * (FIXTURE_FRAMES + 1));
}

static void without_times_the_pause_before_a_frame_decides_if_it_joins(void **state)
{
    (void)state;
    store_arrival(0, 1000);
    store_arrival(1, 1000 + LK_MAX_PAUSE_S);
    store_arrival(2, 1000 + 2 * LK_MAX_PAUSE_S);
    assert_manifest_is_the_event(MANIFESTS "a.r3.json");
    store_arrival(3, 1060 + 3 * LK_MAX_PAUSE_S);
    assert_manifest_is_the_event(MANIFESTS "a~2.json");
}

static void late_frames_are_ranked_with_the_others_in_a_new_revision(void **state)
{
    (void)state;
    store("a", "12--");
    store("a", "--9-");
    assert_int_equal(stored->revision, 2);
    assert_int_equal(stored->frames[0].verdict, LK_BAD);
    assert_int_equal(stored->frames[2].verdict, LK_GOOD);
    assert_false(exists(GOOD "a/0000.fits"));
    assert_true(exists(GOOD "a/0002.fits"));
    assert_manifest_is_the_event(MANIFESTS "a.r2.json");

    store("a", "1298");
    assert_int_equal(stored->counts.of[LK_MISSING], 0);
    assert_manifest_is_the_event(MANIFESTS "a.r3.json");
    assert_int_equal(count_files(""), FIXTURE_FRAMES + 3);
}

static void an_id_that_ends_in_r2_does_not_replace_a_revision(void **state)
{
    (void)state;
    store("a", "123-");
    store("a", "---4");
    store("a.r2", "5678");
    assert_manifest_is_the_event(MANIFESTS "a.r2~2.json");
    assert_int_equal(count_files(MANIFESTS), 3);
}

static void a_revision_steps_over_an_id_that_ends_in_r2(void **state)
{
    (void)state;
    store("a", "123-");
    store("a.r2", "5678");
    store("a", "---4");
    assert_manifest_is_the_event(MANIFESTS "a.r3.json");
    store("a", "1234");
    assert_true(stored->repeat);
    store("a.r2", "5678");
    assert_true(stored->repeat);
}

static void assert_second_try_succeeds(lk_burst *burst)
{
    assert_ok(try_store(burst), &error);
    lk_pipeline_release(channel->pipeline, burst);
    assert_false(stored->repeat);
    assert_manifest_is_the_event(MANIFESTS "a.json");
    assert_int_equal(count_files(""), FIXTURE_FRAMES + 1);
}

static void a_full_disk_leaves_nothing_and_can_be_tried_again(void **state)
{
    (void)state;
    fixture_send_burst(channel, "a", 1);
    lk_burst *burst = fixture_take(channel);
    scratch_limit_files(sizeof channel->pixels);
    const bool ok = try_store(burst);
    scratch_lift_limit();

    assert_false(ok);
    assert_contains(error.text, "0000.fits");
    assert_int_equal(count_files(""), 0);
    assert_second_try_succeeds(burst);
}

static void a_manifest_that_cannot_be_written_takes_its_frames_back(void **state)
{
    (void)state;
    const lk_path obstacle = path_to(MANIFESTS "a.json" LK_PART);
    assert_ok(lk_make_folder(obstacle.text, &error), &error);
    fixture_send_burst(channel, "a", 1);
    lk_burst *burst = fixture_take(channel);

    assert_false(try_store(burst));
    assert_contains(error.text, "a.json");
    assert_int_equal(count_files(""), 0);
    scratch_remove(&obstacle);
    assert_second_try_succeeds(burst);
}

#define store_test(test) cmocka_unit_test_setup_teardown(test, open_store, close_store)

int main(void)
{
    const struct CMUnitTest tests[] = {
        store_test(a_new_burst_becomes_frames_and_a_manifest),
        store_test(a_repeat_is_answered_but_not_stored_again),
        store_test(a_reused_id_takes_the_next_suffix),
        store_test(without_times_the_pause_before_a_frame_decides_if_it_joins),
        store_test(late_frames_are_ranked_with_the_others_in_a_new_revision),
        store_test(an_id_that_ends_in_r2_does_not_replace_a_revision),
        store_test(a_revision_steps_over_an_id_that_ends_in_r2),
        store_test(a_full_disk_leaves_nothing_and_can_be_tried_again),
        store_test(a_manifest_that_cannot_be_written_takes_its_frames_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
