#include "daemon/archive/stored_bursts.h"

#include <unistd.h>

#include "tests/support/check.h"
#include "tests/support/scratch.h"

static lk_path root;

/* Writes manifests/CHANNEL/DAY/FILE.json, for a burst of one frame that was stored in /old. */
static lk_path save(const char *channel, const char *day, const char *file, const char *name,
                    int revision, const char *time)
{
    lk_error error;
    const lk_path path = lk_path_of("%s/manifests/%s/%s/%s.json", root.text, channel, day, file);
    const lk_path frame = lk_path_of("/old/good/%s/%s/%s/0000.fits", channel, day, name);
    /* clang-format off */
    json_t *json = json_pack(
        "{s:s, s:s, s:s, s:s, s:[i, i], s:s, s:s?, s:f, s:{s:i, s:i}, s:[{s:i, s:s, s:s}], s:i}",
        "channel", channel, "burst", name, "name", name, "kind", "science", "shape", 4, 6,
        "type", "uint16", "time", time, "quality", 0.25 * revision,
        "counts", "expected", 1, "good", 1,
        "frames", "index", 0, "verdict", "good", "path", frame.text,
        "revision", revision);
    /* clang-format on */
    assert_ok(lk_save_json_in(NULL, path.text, json, &error), &error);
    json_decref(json);
    return path;
}

static int set_up(void **state)
{
    (void)state;
    root = scratch_make();
    save("red", "20260314", "x", "x", 1, "2026-03-14T09:00:00");
    save("red", "20260314", "x.r2", "x", 2, "2026-03-14T08:00:00");
    save("red", "20260314", "y", "y", 1, "2026-03-14T07:00:00");
    save("red", "20260314", "y.r2", "y.r2", 1, "2026-03-14T10:00:00");
    save("red", "20260315", "n10", "n10", 1, NULL);
    save("red", "20260315", "n9", "n9", 1, NULL);
    save("blue", "20260314", "x", "x", 1, "2026-03-14T08:30:00");
    return !lk_make_folder(lk_path_of("%s/good/red/20260314/x", root.text).text, &(lk_error){0});
}

static int tear_down(void **state)
{
    (void)state;
    scratch_remove(&root);
    return 0;
}

/* Checks a listing of `below` the root, written as its bursts and problems, or as its error. */
static void expect(const char *below, const char *channel, const char *day, const char *wanted)
{
    lk_error text = {""};
    lk_stored_bursts list;
    lk_path path = lk_path_of("%s/%s", root.text, below);
    const bool ok = lk_stored_bursts_list(&list, (char *[]){path.text, path.text}, 2,
                                          (lk_burst_filter){channel, day}, &text);
    for (size_t i = 0; ok && i < list.count; i++)
        lk_append(text.text, sizeof text.text, "%s/%s:%d ", list.at[i].channel,
                  list.at[i].address.name, list.at[i].revision);
    if (json_array_size(list.problems) > 0)
        lk_append(text.text, sizeof text.text, "%s",
                  basename(json_string_value(json_array_get(list.problems, 0))));
    lk_stored_bursts_free(&list);
    if (ok)
        assert_string_equal(text.text, wanted);
    else
        assert_contains(text.text, wanted);
}

static void lists_each_burst_once_in_time_order(void **state)
{
    (void)state;
    expect("", NULL, NULL, "red/y:1 red/x:2 blue/x:1 red/y.r2:1 red/n9:1 red/n10:1 ");
    expect("manifests", "red", "20260314", "red/y:1 red/x:2 red/y.r2:1 ");
    expect("manifests/blue", NULL, NULL, "blue/x:1 ");
    expect("good/red/20260314", NULL, NULL, "red/y:1 red/x:2 red/y.r2:1 ");
    expect("manifests/red/20260314/x.json", NULL, NULL, "red/x:2 ");
    expect("manifests/red/20260314/y.json", NULL, NULL, "red/y:1 ");
}

static void says_why_nothing_is_listed(void **state)
{
    (void)state;
    expect("manifests/blue", "green", NULL, "no burst of channel green; its channels are: blue");
    expect("", "red", "20250101", "its days go from 20260314 to 20260315");
    expect("", NULL, "2026-03-14", "a day is written YYYYMMDD");
    expect("good/red/20260314/x", NULL, NULL, "holds no manifests");
    expect("absent", NULL, NULL, "No such file");
    assert_true(lk_is_archive(root.text));
    assert_false(lk_is_archive(lk_path_of("%s/good/red/20260314/x", root.text).text));
}

static void a_damaged_manifest_hides_no_other(void **state)
{
    (void)state;
    const lk_path cut = save("red", "20260314", "x.r3", "x", 3, "2026-03-14T08:00:00");
    assert_int_equal(truncate(cut.text, 230), 0); /* within its frames */
    expect("", "red", "20260314",
           "red/y:1 red/x:2 red/y.r2:1 x.r3.json: unreadable manifest: it is not JSON");
}

static void finds_frames_where_the_archive_is_now(void **state)
{
    (void)state;
    lk_error error;
    lk_stored_bursts list;
    assert_ok(lk_stored_bursts_list(&list, (char *[]){root.text}, 1, (lk_burst_filter){0}, &error),
              &error);
    assert_true(list.at[1].quality == 0.5);
    lk_manifest *manifest = lk_stored_burst_read(&list.at[1], &error);
    assert_ok(manifest, &error);
    assert_string_equal(manifest->frames[0].path,
                        lk_path_of("%s/good/red/20260314/x/0000.fits", root.text).text);
    lk_manifest_unref(manifest);
    lk_stored_bursts_free(&list);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(lists_each_burst_once_in_time_order, set_up, tear_down),
        cmocka_unit_test_setup_teardown(says_why_nothing_is_listed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(a_damaged_manifest_hides_no_other, set_up, tear_down),
        cmocka_unit_test_setup_teardown(finds_frames_where_the_archive_is_now, set_up, tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
