/* A manifest's JSON has exactly the documented text, and survives parsing and revising. */
#include "daemon/archive/manifest.h"

#include "daemon/util/text.h"
#include "tests/support/check.h"

#define SEEING "{'r0_cm': 9.75, 'd_over_r0': 6.5, 'lambda_over_r0_px': 16.25}"
#define OBSERVATION                                                            \
    "'light_level': 1200.5, 'saturated_share': 0.25, 'image_motion_px': 1.5, " \
    "'wavelnth': 6563.0, 'wavelength_nm': 656.3, 'exposure_s': 0.01"
#define DIGEST "f00000000000000100000000000000ab"
#define CALIBRATION "'calibration': {'dark': 'd.fits', 'flat': null, 'mask': null, 'digest': 'a1'}"

/* A `stored` event with every optional member. */
static const char full_event[] =
    "{'schema': 1, 'event': 'stored', 'channel': 'blue', 'burst': 'a', 'name': 'a~2', "
    "'run': 'night', 'kind': 'science', 'shape': [24, 32], 'type': 'uint16', "
    "'time': '2026-03-14T02:15:00', 'mosaic': true, 'metric': 'gradient', 'backend': 'cpu', "
    "'failover': 'no GPU', 'region': [1, 2, 3, 4], 'quality': 0.5, 'spread_to_noise': 9.0, "
    "'within_noise': false, 'reason': null, " CALIBRATION ", 'seeing': " SEEING ", " OBSERVATION
    ", 'object': 'Sun', 'keep_all': false, "
    "'follow': {'leader': 'red', 'followed': false, 'reason': 'it is silent'}, "
    "'groups': [{'expected': 1, 'region': [1, 2, 3, 4], 'quality': 0.5, 'spread_to_noise': 1.0, "
    "'within_noise': true, 'reason': null, " CALIBRATION ", 'seeing': " SEEING ", " OBSERVATION
    "}, {'expected': 1, 'region': null, 'quality': null, "
    "'spread_to_noise': null, 'within_noise': false, 'reason': 'blank', 'calibration': null, "
    "'seeing': {'r0_cm': null, 'd_over_r0': null, 'lambda_over_r0_px': null}, "
    "'light_level': null, 'saturated_share': null, 'image_motion_px': null, 'wavelnth': null, "
    "'wavelength_nm': null, 'exposure_s': null}], "
    "'counts': {'expected': 3, 'good': 1, 'bad': 0, 'invalid': 1, 'missing': 1, 'unranked': 0}, "
    "'frames': [{'index': 0, 'verdict': 'good', 'score': 1.25, 'rank': 1, 'reason': null, "
    "'source': 'in.fits', 'group': 0, 'shift': [-0.25, 1.5], 'reference': 7, "
    "'path': '/good/cube.fits', 'digest': '" DIGEST "', 'plane': 0}, "
    "{'index': 1, 'verdict': 'invalid', 'score': null, 'rank': null, 'reason': 'blank', "
    "'group': 1, 'shift': null, 'path': null, 'digest': '" DIGEST "', 'deleted': 'discard'}, "
    "{'index': 2, 'verdict': 'missing', 'score': null, 'rank': null, 'reason': null, "
    "'group': null, 'shift': null, 'path': null, 'digest': null}], "
    "'revision': 2, 'warnings': ['careful'], 'added': 1, 'rankings': 2, 'counts_before': "
    "{'expected': 3, 'good': 1, 'bad': 0, 'invalid': 0, 'missing': 2, 'unranked': 0}}";

static const lk_digest digest = {0xf000000000000001, 0xab};

/* The tests write JSON with single quotes. The result lasts until the next call. */
static const char *with_double_quotes(const char *text)
{
    static char json[4096];
    assert_true(snprintf(json, sizeof json, "%s", text) < (int)sizeof json);
    for (char *quote = json; (quote = strchr(quote, '\''));)
        *quote = '"';
    return json;
}

static lk_manifest *parse(const char *text, lk_error *error)
{
    json_t *json = json_loads(with_double_quotes(text), 0, NULL);
    lk_manifest *manifest = lk_manifest_parse(json, error);
    json_decref(json);
    return manifest;
}

/* Takes ownership of `event`. */
static void assert_event_text(json_t *event, const char *expected)
{
    char *text = lk_json_dump(event);
    assert_non_null(text);
    assert_string_equal(text, with_double_quotes(expected));
    free(text);
    json_decref(event);
}

/* Returns the manifest that `full_event` shows, made from a burst that no longer exists. */
static lk_manifest *new_full_manifest(void)
{
    const lk_rect region = {1, 2, 3, 4};
    static lk_calibration maps = {.digest = "a1", .files = {"d.fits"}};
    lk_burst *burst = calloc(1, sizeof *burst + 3 * sizeof(lk_slot));
    *burst = (lk_burst){.id = "a",
                        .run = "night",
                        .format = {{24, 32}, LK_UINT16},
                        .pixel_layout.bayer = true,
                        .params = {{.metric = LK_GRADIENT, .calibration = &maps}, .follow = "red"},
                        .backend = "cpu",
                        .failover.reason = {"no GPU"},
                        .area = region,
                        .quality = 0.5,
                        .spread_to_noise = 9,
                        .not_followed = "it is silent",
                        .group_count = 2,
                        .groups = (lk_group[]){{1, region, 0.5, 1, NULL, &maps},
                                               {1, {0}, NAN, NAN, "blank", &maps}},
                        .count = 3};
    burst->slots[0] = (lk_slot){.verdict = LK_GOOD,
                                .score = 1.25,
                                .rank = 1,
                                .alignment = {.placed = true, .rows = -0.2501F, .cols = 1.5F},
                                .is_relative_to_leader = true,
                                .reference = 7,
                                .digest = digest,
                                .time = "2026-03-14T02:15:00",
                                .source = "in.fits"};
    burst->slots[1] = (lk_slot){LK_INVALID, .reason = "blank", .group = 1, .digest = digest};
    burst->slots[2].group = LK_NO_GROUP;
    lk_manifest *manifest = lk_manifest_new(burst, "blue", "a~2");
    free(burst);

    assert_non_null(manifest);
    manifest->frames[0].path = "/good/cube.fits";
    manifest->frames[0].plane = 0;
    manifest->frames[1].deleted = LK_DISCARDED;
    manifest->revision = manifest->rankings = 2;
    manifest->added = 1;
    manifest->seeing = manifest->groups[0].seeing = (lk_seeing){9.75, 6.5, 16.25};
    manifest->observation = manifest->groups[0].observation =
        (lk_observation){1200.5, 0.25, 1.5, 6563, 656.3, 0.01};
    manifest->object = "Sun";
    manifest->counts_before = (lk_verdict_counts){3, {[LK_GOOD] = 1, [LK_MISSING] = 2}};
    manifest->settings = json_pack("{s:i}", "frames", 3);
    json_array_append_new(manifest->warnings, json_string("careful"));
    return manifest;
}

static void a_burst_gives_its_members_in_the_documented_order(void **state)
{
    (void)state;
    lk_manifest *manifest = new_full_manifest();
    assert_event_text(lk_manifest_stored_event(manifest), full_event);
    lk_manifest_unref(manifest);
}

static void parsing_restores_every_member(void **state)
{
    (void)state;
    lk_error error;
    lk_manifest *made = new_full_manifest(), *parsed = parse(full_event, &error);
    assert_ok(parsed && lk_manifest_validate(parsed, &error), &error);
    assert_event_text(lk_manifest_stored_event(parsed), full_event);

    assert_true(lk_manifest_seeing_of(parsed, &parsed->frames[0]).r0_cm == 9.75);
    assert_true(isnan(lk_manifest_seeing_of(parsed, &parsed->frames[1]).d_over_r0));
    assert_memory_equal(&parsed->observation, &made->observation, sizeof made->observation);
    assert_true(parsed->groups[0].observation.exposure_s == 0.01);
    assert_true(isnan(parsed->groups[1].observation.light_level));
    assert_string_equal(parsed->object, "Sun");

    /* A `ranked` event is built from the C members, and not copied from the parsed JSON. */
    json_t *ranked = lk_manifest_ranked_event(made);
    char *text = lk_json_dump(ranked);
    assert_null(strstr(text, DIGEST));
    assert_event_text(lk_manifest_ranked_event(parsed), text);

    assert_true(parsed->frames[0].has_digest && lk_digest_equal(parsed->frames[0].digest, digest));
    assert_false(parsed->frames[2].has_digest);
    assert_string_equal(parsed->frames[0].path, "/good/cube.fits");
    assert_int_equal(parsed->frames[0].plane, 0);
    assert_int_equal(parsed->frames[1].plane, LK_NO_PLANE);
    assert_string_equal(parsed->frames[1].deleted, LK_DISCARDED);
    assert_int_equal(parsed->revision, 2);
    assert_int_equal(parsed->rankings, 2);
    assert_int_equal(parsed->added, 1);
    assert_memory_equal(&parsed->counts_before, &made->counts_before, sizeof made->counts_before);

    free(text);
    json_decref(ranked);
    lk_manifest_unref(parsed);
    lk_manifest_unref(made);
}

/* Like a manifest of the first release, this has no `shift`, and `added` without `rankings`. */
#define HEAD                                                                         \
    "{'channel': 'blue', 'name': 'a', 'observer': {'name': 'me'}, 'shape': [2, 2], " \
    "'type': 'uint8', 'counts': {'expected': 2, 'good': 1, 'bad': 1}, 'frames': ["

static void a_revision_keeps_unknown_members_and_adds_none(void **state)
{
    (void)state;
    lk_error error;
    lk_manifest *manifest =
        parse(HEAD "{'index': 0, 'verdict': 'good', 'path': '/old/0', 'seeing': 0.7}, "
                   "{'index': 1, 'verdict': 'bad', 'path': '/old/1', 'seeing': 2.1}], "
                   "'revision': 2, 'added': 1, 'moon': true}",
              &error);
    assert_ok(manifest, &error);
    assert_false(manifest->frames[0].registered);
    assert_int_equal(manifest->rankings, 1);

    assert_true(lk_manifest_set_string(manifest, &manifest->frames[0].path, "/new/0"));
    manifest->frames[1].path = NULL;
    manifest->frames[1].deleted = "age";
    manifest->revision = 3;
    manifest->added = 0;
    assert_event_text(lk_manifest_stored_event(manifest),
                      HEAD "{'index': 0, 'verdict': 'good', 'path': '/new/0', 'seeing': 0.7}, "
                           "{'index': 1, 'verdict': 'bad', 'path': null, 'seeing': 2.1, "
                           "'deleted': 'age'}], 'revision': 3, 'moon': true}");
    lk_manifest_unref(manifest);
}

static void damage_is_named(void **state)
{
    (void)state;
    static const struct {
        const char *text, *cause;
    } cases[] = {
        {"{", "not JSON"},
        {"{'channel': 'blue'}", "name"},
        {HEAD "]}", "out of range"},
        {HEAD "{}], 'shape': [0, 2]}", "shape or type"},
        {HEAD "{'index': 1, 'verdict': 'missing'}]}", "frame 0 is not in its place"},
        {HEAD "{'index': 0, 'verdict': 'fine'}]}", "frame 0 has no known verdict"},
        {HEAD "{'index': 0, 'verdict': 'bad'}]}", "no deletion is recorded"},
        {HEAD "{'index': 0, 'verdict': 'good', 'path': '/0'}]}", "bad is 1, but it lists 0"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        lk_error error;
        lk_manifest *manifest = parse(cases[i].text, &error);
        assert_false(manifest && lk_manifest_validate(manifest, &error));
        assert_contains(error.text, cases[i].cause);
        lk_manifest_unref(manifest);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_burst_gives_its_members_in_the_documented_order),
        cmocka_unit_test(parsing_restores_every_member),
        cmocka_unit_test(a_revision_keeps_unknown_members_and_adds_none),
        cmocka_unit_test(damage_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
