/* Tests what a reload and the control socket can change in a running daemon. */
#include "daemon/config/settings.h"
#include "tests/support/check.h"

#define OUTPUT "output = { root = \"/data\"; };"
#define CHANNEL(name, members) "{ name = \"" name "\"; endpoint = \"ipc://" name "\"; " members "}"
#define CHANNELS(list) "channels = (" list ");"
#define A_AND_B CHANNELS(CHANNEL("a", "") "," CHANNEL("b", ""))

static lk_settings running;
static lk_channel_settings *const a = &running.channels[0], *const b = &running.channels[1];
static lk_error error;

static void parse(lk_settings *settings, const char *text)
{
    assert_ok(lk_settings_parse(settings, "f", text, strlen(text), LK_FOR_FILES, &error), &error);
}

/* Returns the names of the changed settings that need a restart. */
static const char *reload(const char *text)
{
    static lk_settings reloaded;
    static char needs_restart[256];
    needs_restart[0] = '\0';
    parse(&reloaded, text);
    lk_settings_apply_reload(&running, &reloaded, needs_restart, sizeof needs_restart);
    return needs_restart;
}

static void set_by_control(const char *name, const char *value)
{
    assert_ok(lk_settings_set_by_control(a, name, value, &error), &error);
}

static void the_same_settings_written_otherwise_need_no_restart(void **state)
{
    (void)state;
    parse(&running, OUTPUT "allow = \"10.0.0.5\"; shapes = [64, 64];" A_AND_B);
    assert_string_equal(
        reload(OUTPUT "allow = [\"10.0.0.5/32\"]; shapes = ([8, 8], [9, 9]); threads = 0;" CHANNELS(
            CHANNEL("b", "shapes = ([64, 64]);") "," CHANNEL("a", "shapes = [64, 64];"))),
        "");
}

static void a_reload_matches_channels_by_name(void **state)
{
    (void)state;
    parse(&running, OUTPUT "keep_count = 5; reclaim_bad = true;" A_AND_B);
    assert_string_equal(
        reload("output = { root = \"/data\"; min_free_mib = 7; }; frames = 20;" CHANNELS(
            CHANNEL("b", "keep = 0.25; bad_max_age_hours = 2;") "," CHANNEL(
                "a", "metric = \"gradient\";"))),
        "");
    assert_int_equal(running.output.min_free_mib, 7);
    assert_true(a->params.frames == 20 && b->params.frames == 20);
    assert_true(a->params.scoring.metric == LK_GRADIENT && b->params.scoring.metric == LK_CLARITY);
    assert_true(a->params.keep == 0.7 && b->params.keep == 0.25);
    assert_true(a->retention.max_age_hours == 0 && b->retention.max_age_hours == 2);

    /* What the new file leaves out goes back to its default. */
    assert_int_equal(a->params.keep_count, 0);
    assert_false(a->retention.reclaim);
}

static void a_setting_that_needs_a_restart_is_named_each_time_and_unchanged(void **state)
{
    (void)state;
    parse(&running, OUTPUT A_AND_B);
    for (int round = 0; round < 2; round++)
        assert_string_equal(reload("output = { root = \"/new\"; };" CHANNELS(
                                CHANNEL("a", "memory_mib = 1; keep = 0.5;") "," CHANNEL("c", ""))),
                            "output.root, memory_mib of a, removing channel b, adding channel c");
    assert_string_equal(running.output.root, "/data");
    assert_int_equal(running.channel_count, 2);
    assert_int_equal(a->memory_mib, 0);
    assert_true(a->params.keep == 0.5);
}

static void a_change_of_who_may_connect_needs_a_restart(void **state)
{
    (void)state;
    parse(&running, OUTPUT "allow = \"10.0.0.5\";" CHANNELS(CHANNEL("a", "")));
    assert_string_equal(reload(OUTPUT CHANNELS(CHANNEL("a", "allow = \"10.0.0.5\";"))),
                        "allow or curve at the top");
    assert_string_equal(reload(OUTPUT "allow = \"10.0.0.5\";" CHANNELS(CHANNEL(
                            "a", "allow = []; curve = { key_file = \"k\"; "
                                 "clients = \"0000000000000000000000000000000000000001\"; };"))),
                        "allow of a, curve.key_file of a, curve.clients of a");
    assert_true(a->access.allow.count == 1 && a->access.clients.count == 0);
}

static void control_changes_one_channel_until_the_next_reload(void **state)
{
    (void)state;
    parse(&running, OUTPUT A_AND_B);
    set_by_control("metric", "gradient");
    set_by_control("region", "[1, 2, 30, 40]");
    set_by_control("spectral_ratio.ring", "[0, 0.5]");
    set_by_control("keep_count", "3");
    const lk_score_params *score_params = &a->params.scoring;
    assert_true(score_params->metric == LK_GRADIENT && score_params->ring[1] == 0.5);
    assert_memory_equal(&score_params->region,
                        (&(lk_rect){.row = 1, .col = 2, .rows = 30, .cols = 40}), sizeof(lk_rect));
    assert_true(a->params.keep_count == 3 && b->params.keep_count == 0);
    set_by_control("keep", "0.25");
    assert_true(a->params.keep == 0.25 && a->params.keep_count == 0);

    reload(OUTPUT A_AND_B);
    assert_true(a->params.keep == 0.7 && score_params->metric == LK_CLARITY &&
                !score_params->region.rect.rows);
}

static void a_refused_control_request_changes_nothing(void **state)
{
    (void)state;
    static const struct {
        const char *name, *value, *message;
    } cases[] = {
        {"keep", "70", "keep must be"},
        {"keep", "", "keep must be"},
        {"keep", "0.5; bad_frames = \"discard\"", "keep must be"},
        {"keep", "0.5\n@include \"f\"", "keep must be"},
        {"metric", "sharp", "metric must be"},
        {"region", "[1, 2, 3, 0]", "region must be"},
        {"spectral_ratio.ring", "[0.3, 0.1]", "spectral_ratio.ring must be"},
        {"bad_frames", "discard", "bad_frames cannot be set through the control socket"},
        {"reclaim_bad", "true", "cannot be set"},
        {"insecure", "true", "cannot be set"},
        {"output.root", "/new", "cannot be set"},
        {"colour", "1", "these can: metric keep keep_count region"},
    };
    parse(&running, OUTPUT A_AND_B);
    lk_channel_settings before;
    memcpy(&before, a, sizeof before);
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        assert_false(lk_settings_set_by_control(a, cases[i].name, cases[i].value, &error));
        assert_contains(error.text, cases[i].message);
        assert_memory_equal(a, &before, sizeof before);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_same_settings_written_otherwise_need_no_restart),
        cmocka_unit_test(a_reload_matches_channels_by_name),
        cmocka_unit_test(a_setting_that_needs_a_restart_is_named_each_time_and_unchanged),
        cmocka_unit_test(a_change_of_who_may_connect_needs_a_restart),
        cmocka_unit_test(control_changes_one_channel_until_the_next_reload),
        cmocka_unit_test(a_refused_control_request_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
