/* Tests the settings `allow`, `curve` and `insecure`. Nothing here opens a socket. */
#include "daemon/config/settings.h"
#include "daemon/util/text.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

#define KEY "0000000000000000000000000000000000000001"
#define LOCAL "endpoint = \"ipc://a\";"
#define OPEN "endpoint = \"tcp://*:5550\";"
#define ALLOW "allow = \"10.0.0.5\";"

static lk_settings settings;
static lk_error error;
static const lk_access *const channel_access = &settings.channels[0].access;

static lk_path folder;
static char curve[PATH_MAX + 128]; /* a complete, valid `curve` group */

static int make_key(void **state)
{
    (void)state;
    folder = scratch_make();
    const lk_path path = lk_path_of("%s/a.key", folder.text);
    assert_ok(lk_save_in(NULL, path.text, KEY, LK_SAVE_NEW, &error), &error);
    snprintf(curve, sizeof curve, "curve = { key_file = \"%s\"; clients = [\"" KEY "\"]; };",
             path.text);
    return 0;
}

static int remove_key(void **state)
{
    (void)state;
    scratch_remove(&folder);
    return 0;
}

/* The top is line 2, and the channel's members are line 4. */
static bool parse(const char *top, const char *channel)
{
    char text[3 * sizeof curve];
    snprintf(text, sizeof text,
             "output = { root = \"/data\"; };\n%s\nchannels = ({ name = \"a\";\n%s });", top,
             channel);
    error.text[0] = '\0';
    return lk_settings_parse(&settings, "f", text, strlen(text), LK_FOR_DAEMON, &error);
}

#define assert_refused(top, channel, message) \
    (assert_false(parse(top, channel)), assert_contains(error.text, message))

static void listening_beyond_the_host_needs_allow_curve_or_insecure(void **state)
{
    (void)state;
    assert_refused("", OPEN, "f:4: tcp://*:5550 is open to other hosts");
    assert_refused("allow = []; insecure = false;", OPEN, "f:4: tcp://*:5550 is open");
    assert_refused("", "endpoint = \"tcp://10.0.0.1:1\"; socket = \"sub\"; bind = true;",
                   "is open");

    const char *const conditions[] = {ALLOW, curve, "insecure = true;"};
    for (int i = 0; i < LK_LENGTH(conditions); i++) {
        char members[sizeof curve + sizeof OPEN];
        snprintf(members, sizeof members, OPEN "%s", conditions[i]);
        assert_ok(parse(conditions[i], OPEN), &error);
        assert_ok(parse("", members), &error);
    }
}

static void loopback_and_connecting_need_nothing(void **state)
{
    (void)state;
    assert_ok(parse("publish = \"tcp://localhost:2\";", "endpoint = \"tcp://[::1]:1\";"), &error);
    assert_ok(parse("", "endpoint = \"tcp://10.0.0.1:1\"; socket = \"sub\";"), &error);
}

static void publish_and_control_use_only_the_top_level_access(void **state)
{
    (void)state;
    assert_refused("publish = \"tcp://*:1\";", LOCAL ALLOW, "f:2: tcp://*:1 is open");
    assert_refused("control = \"tcp://*:2\";", LOCAL "insecure = true;", "f:2: tcp://*:2 is open");
    assert_ok(parse("publish = \"tcp://*:1\"; control = \"tcp://*:2\";" ALLOW, LOCAL), &error);
}

static void a_channel_replaces_the_lists_of_the_top(void **state)
{
    (void)state;
    assert_ok(parse(ALLOW, OPEN "allow = [\"10.1.0.0/16\", \"::1\"];"), &error);
    assert_true(lk_access_allows(channel_access, "10.1.2.3", NULL, &error));
    assert_true(lk_access_allows(channel_access, "::1", NULL, &error));
    assert_false(lk_access_allows(channel_access, "10.0.0.5", NULL, &error));
    assert_true(lk_access_allows(&settings.defaults.access, "10.0.0.5", NULL, &error));

    assert_ok(
        parse(curve, OPEN "curve = { clients = \"1000000000000000000000000000000000000000\"; };"),
        &error);
    assert_false(
        lk_access_allows(channel_access, NULL, settings.defaults.access.clients.at[0], &error));
    assert_string_equal(channel_access->key_file, settings.defaults.access.key_file);

    assert_refused(ALLOW, OPEN "allow = [];", "is open");
    assert_refused(curve, OPEN "curve = { clients = []; };", "is open");
    assert_refused("insecure = true;", OPEN "insecure = false;", "is open");
}

static void a_bad_access_setting_is_explained(void **state)
{
    (void)state;
    assert_refused("allow = [\"camera\"];", LOCAL, "f:2: allow must be a list of up to 32 numeric");
    assert_refused("allow = [\"::1\", 5];", LOCAL, "f:2: allow must be");
    assert_refused("allow = true;", LOCAL, "f:2: allow must be");
    assert_refused("insecure = \"true\";", LOCAL, "f:2: insecure must be true or false");
    assert_refused("curve = { clients = [\"a.pub\"]; };", LOCAL, "f:2: curve.clients must be");
    assert_refused("curve = { key_file = \"a.key\"; };", LOCAL, "f:2: curve needs clients");
    assert_refused("", LOCAL "curve = { clients = \"" KEY "\"; };",
                   "f:4: curve.clients needs curve.key_file");
    assert_refused(curve, LOCAL "curve = { key_file = \"absent.key\"; };",
                   "f:4: curve.key_file: cannot read absent.key");
}

static bool parse_list(const char *start, const char *item, int count, const char *end)
{
    char text[2048] = "";
    lk_append(text, sizeof text, "%s", start);
    for (int i = 0; i < count; i++)
        lk_append(text, sizeof text, "\"%s\",", item);
    lk_append(text, sizeof text, "%s", end);
    return parse(curve, text);
}

static void a_list_holds_32_and_no_more(void **state)
{
    (void)state;
    assert_ok(parse_list(LOCAL "allow = [", "::1", 32, "];"), &error);
    assert_int_equal(channel_access->allow.count, 32);
    assert_false(parse_list(LOCAL "allow = [", "::1", 33, "];"));
    assert_contains(error.text, "up to 32");

    assert_ok(parse_list(LOCAL "curve = { clients = [", KEY, 32, "]; };"), &error);
    assert_int_equal(channel_access->clients.count, 32);
    assert_false(parse_list(LOCAL "curve = { clients = [", KEY, 33, "]; };"));
    assert_contains(error.text, "up to 32");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(listening_beyond_the_host_needs_allow_curve_or_insecure),
        cmocka_unit_test(loopback_and_connecting_need_nothing),
        cmocka_unit_test(publish_and_control_use_only_the_top_level_access),
        cmocka_unit_test(a_channel_replaces_the_lists_of_the_top),
        cmocka_unit_test(a_bad_access_setting_is_explained),
        cmocka_unit_test(a_list_holds_32_and_no_more),
    };
    return cmocka_run_group_tests(tests, make_key, remove_key);
}
