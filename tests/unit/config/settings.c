/* Tests the parsing of settings files and of `--set` assignments. */
#include "daemon/config/table.h"

#include "tests/support/check.h"

#define OUTPUT "output = { root = \"/data\"; };\n"
#define CHANNEL_A "{ name = \"a\"; endpoint = \"ipc://a\"; }"
#define REQUIRED OUTPUT "channels = (" CHANNEL_A ");\n"

static lk_settings settings;
static lk_error error;
static const lk_channel_params *const params = &settings.defaults.params;

static bool parse(const char *text, lk_settings_use use)
{
    return lk_settings_parse(&settings, "f.cfg", text, strlen(text), use, &error);
}

/* Text that must be refused, and how the message must start. A list ends with a NULL `text`. */
typedef struct mistake {
    const char *text, *message;
} mistake;

static void assert_refused(const mistake *cases)
{
    for (; cases->text; cases++) {
        if (parse(cases->text, LK_FOR_DAEMON))
            fail_msg("this was taken: %s", cases->text);
        error.text[strlen(cases->message)] = '\0';
        assert_string_equal(error.text, cases->message);
    }
}

static void the_defaults_are_the_documented_ones(void **state)
{
    (void)state;
    assert_ok(parse(REQUIRED, LK_FOR_DAEMON), &error);
    const lk_channel_settings *channel = &settings.channels[0];
    assert_int_equal(settings.backend, LK_AUTO);
    assert_string_equal(settings.publish, "");
    assert_int_equal(channel->socket, LK_ROUTER);
    assert_int_equal(lk_memory_pixel_bytes(lk_settings_memory(channel, true)), 3400 * LK_MIB);
    assert_int_equal(channel->params.frames, 100);
    assert_int_equal(channel->params.scoring.metric, LK_CLARITY);
    assert_true(channel->params.scoring.ring[0] == 0.05 && channel->params.scoring.ring[1] == 0.15);
    assert_true(channel->params.keep == 0.7);
    assert_int_equal(channel->params.keep_count, 0);
    assert_true(channel->params.screen);
    assert_false(channel->params.discard_bad);
    assert_int_equal(channel->params.timeout_ms, 5000);
}

static void every_default_in_the_table_is_allowed(void **state)
{
    (void)state;
    for (const lk_setting *setting = lk_setting_table; setting->name; setting++) {
        char text[256];
        if (!setting->default_text)
            continue;
        if (setting->scope == LK_CHANNEL) {
            snprintf(text, sizeof text,
                     "channels = ({ name = \"a\"; endpoint = \"ipc://a\"; %s = %s; });",
                     setting->name, setting->default_text);
            assert_ok(parse(text, LK_FOR_FILES), &error);
        } else {
            assert_ok(lk_settings_set(&settings, setting->name, setting->default_text, &error),
                      &error);
        }
    }
}

static void a_channel_overrides_the_top_wherever_that_is_written(void **state)
{
    (void)state;
    assert_ok(parse(OUTPUT "channels = (\n"
                           "  { name = \"b\"; endpoint = \"ipc://b\"; frames = 7; keep = 0.25;\n"
                           "    spectral_ratio = { ring = [0.2, 0.5]; }; },\n" CHANNEL_A ");\n"
                           "frames = 50; keep_count = 10; timeout_ms = 20;",
                    LK_FOR_DAEMON),
              &error);
    const lk_channel_params *own = &settings.channels[0].params,
                            *plain = &settings.channels[1].params;
    assert_int_equal(settings.channel_count, 2);
    assert_int_equal(own->frames, 7);
    assert_int_equal(own->timeout_ms, 20);
    assert_true(own->keep == 0.25 && own->keep_count == 0 && own->scoring.ring[0] == 0.2);
    assert_int_equal(plain->frames, 50);
    assert_true(plain->keep_count == 10 && plain->scoring.ring[0] == 0.05);
}

static void only_sub_connects_unless_bind_says_otherwise(void **state)
{
    (void)state;
    static const struct {
        const char *members;
        bool bind;
    } cases[] = {
        {"", true},
        {"socket = \"pull\";", true},
        {"socket = \"sub\";", false},
        {"bind = true; socket = \"sub\";", true},
        {"bind = false;", false},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        char text[256];
        snprintf(text, sizeof text, "channels = ({ name = \"a\"; endpoint = \"ipc://a\"; %s });",
                 cases[i].members);
        assert_ok(parse(text, LK_FOR_FILES), &error);
        assert_int_equal(settings.channels[0].bind, cases[i].bind);
    }
}

static void text_that_libconfig_alone_refuses_is_accepted(void **state)
{
    (void)state;
    static const char *const texts[] = {
        "keep = 1;",
        "\xef\xbb\xbfkeep = 1.0;",
        "keep = 1.0; # and no newline",
        "keep = 1.0;\r\nframes = 20.0;\r\n",
        "# old line ends\rkeep = 1.0;\r",
        "\u00a0keep\u00a0=\u00a01.0;",
        "keep = 1.0; channels = (" CHANNEL_A ", /* " CHANNEL_A " */); region = [0, 0, 8, 8,];",
        "keep\n=\n1.0, metric: \"grad\" \"ient\"",
        "keep = 1.0; spectral_ratio = { ring = [0, 0.5]; };",
        "output = { root = \"/*@'“\"; }; /* \" yes */ keep = 1.0; // 0,5 @include",
    };
    for (int i = 0; i < LK_LENGTH(texts); i++) {
        assert_ok(parse(texts[i], LK_FOR_FILES), &error);
        assert_true(params->keep == 1);
    }
}

static void a_syntax_error_is_explained_with_its_line(void **state)
{
    (void)state;
    assert_refused((const mistake[]){
        {"\nframes = 0.9;", "f.cfg:2: frames must be a whole number, from 0 to 10000"},
        {"\nmemory_mib = 10000000000;", "f.cfg:2: memory_mib must be a whole number, from 1 to"},
        {"\nframes = 0x100000001;", "f.cfg:2: frames must be a whole number, from 0 to"},
        {"\nframes = 4294967297L;", "f.cfg:2: frames must be"},
        {"\nKeep = 0.5;", "f.cfg:2: unknown setting Keep; did you mean keep?"},
        {"\ncolour = 1;", "f.cfg:2: unknown setting colour; allowed here: backend, "},
        {REQUIRED "/* open\nkeep = 0.5;\n", "f.cfg:3: this comment is never closed"},
        {"/*\n*/\nkeep = 0,5;", "f.cfg:3: write a decimal point, not a comma: 0.5"},
        {"\nscreen = yes;", "f.cfg:2: write true, not yes"},
        {"\nscreen = Off;", "f.cfg:2: write false, not Off"},
        {"\nmetric = “gradient”;", "f.cfg:2: use straight double quotes"},
        {"\nmetric = gradient;", "f.cfg:2: text needs double quotes: \"gradient\""},
        {"\nmetric = \"gradient;\n", "f.cfg:2: this string has no closing quote"},
        {"\nallow = [\"::1\",\n10.0.0.5];", "f.cfg:3: text needs double quotes: \"10.0.0.5\""},
        {"\npost = [stack];", "f.cfg:2: text needs double quotes: \"stack\""},
        {"\nmetric \"gradient\";", "f.cfg:2: metric has no = after it"},
        {"\nscreen\n\nkeep = 1;", "f.cfg:2: screen has no = after it"},
        {"\nkeep = 1 \"all\";", "f.cfg:2: this string is out of place"},
        {"\nkeep = \x1b[1m1;", "f.cfg:2: this line holds the control character 0x1b"},
        {"\n@include \".\"\n", "f.cfg:2: @include is not supported"},
        {"\nkeep = 1; keep = 1;", "f.cfg:2: duplicate setting name"},
        {0},
    });
}

static void a_file_in_utf16_is_recognised(void **state)
{
    (void)state;
    assert_false(lk_settings_parse(&settings, "f.cfg", "\xff\xfek\0", 4, LK_FOR_FILES, &error));
    assert_contains(error.text, "save it as UTF-8");
    assert_false(lk_settings_parse(&settings, "f.cfg", "\n\n\0", 3, LK_FOR_FILES, &error));
    assert_contains(error.text, "f.cfg:3: the file holds zero bytes");
}

static void the_error_for_a_bad_value_says_what_is_allowed(void **state)
{
    (void)state;
    assert_refused((const mistake[]){
        {"keep = 0;", "f.cfg:1: keep must be a number above 0, up to 1"},
        {"keep = 70;", "f.cfg:1: keep must be"},
        {"keep = 0.5;\nkeep_count = 5;", "f.cfg:2: set keep or keep_count, not both"},
        {"frames = 0;", "f.cfg:1: frames must be from 1 to 10000; 0 is for files only"},
        {"backend = \"gpu\";", "f.cfg:1: backend must be auto, cuda or cpu"},
        {"screen = 1;", "f.cfg:1: screen must be true or false"},
        {"spectral_ratio = {\nring = [0.2, 0.1]; };", "f.cfg:2: spectral_ratio.ring must be"},
        {"region = [0, 0, 0, 8];", "f.cfg:1: region must be"},
        {"publish = \"tcp://127.0.0.1:65536\";", "f.cfg:1: publish must be tcp://HOST:PORT"},
        {"output = \"/data\";", "f.cfg:1: output must be a group"},
        {"output = { root = \"~/data\"; };", "f.cfg:1: output.root must be"},
        {0},
    });
}

static void quotes_are_blamed_only_where_a_setting_takes_none(void **state)
{
    (void)state;
    assert_false(parse("keep = \"0.5\";", LK_FOR_FILES));
    assert_contains(error.text, "it takes no quotes");
    assert_false(parse("group_by = \"FILTER*\";", LK_FOR_FILES));
    assert_string_equal(error.text, "f.cfg:1: group_by must be a list of up to 8 names of header "
                                    "cards, or [] for none");
}

static void a_missing_misplaced_or_duplicate_setting_is_named(void **state)
{
    (void)state;
    assert_refused((const mistake[]){
        {"", "f.cfg:1: output.root is required"},
        {OUTPUT, "f.cfg:1: channels is required"},
        {"socket = \"pull\";", "f.cfg:1: socket belongs in a channel"},
        {"channels = ({\nbackend = \"cpu\"; });", "f.cfg:2: backend belongs at the top"},
        {"channels = (\n{ name = \"a\"; });", "f.cfg:2: channel a needs an endpoint"},
        {"channels = (" CHANNEL_A ",\n" CHANNEL_A ");", "f.cfg:2: two channels have the name a"},
        {"publish = \"ipc://a\";\n" REQUIRED, "f.cfg:3: endpoint ipc://a is also that of publish"},
        {"shapes = [4, 4];\n" REQUIRED, "f.cfg:1: shapes of channel a: too small"},
        {"output = { root = \"/d\"; bad = \"/d/./good/\"; };",
         "f.cfg:1: output.good and output.bad must be different"},
        {0},
    });
}

static void assign(const char *assignment)
{
    assert_ok(lk_settings_assign(&settings, assignment, &error), &error);
}

static void an_assignment_is_written_as_in_the_file_or_unquoted(void **state)
{
    (void)state;
    lk_settings_init(&settings);
    assign("metric=gradient");
    assert_int_equal(params->scoring.metric, LK_GRADIENT);
    assign("bad_frames = \"discard\"");
    assert_true(params->discard_bad);
    assign("output.root=/a b=c;#");
    assert_string_equal(settings.output.root, "/a b=c;#");
    assign("spectral_ratio.ring=[0,1]");
    assert_true(params->scoring.ring[0] == 0 && params->scoring.ring[1] == 1);
    assign("group_by=\"hierarch eso filt \"");
    assert_string_equal(params->group_by.at[0], "ESO FILT");
    assign("frames=0");
    assert_int_equal(params->frames, 0);
    assign("keep_count=5");
    assert_int_equal(params->keep_count, 5);
    assign("keep=1");
    assert_true(params->keep == 1 && params->keep_count == 0);
}

static void a_bad_assignment_is_explained(void **state)
{
    (void)state;
    static const mistake cases[] = {
        {"keep", "NAME=VALUE"},
        {"keep=", "keep must be"},
        {"keep=0,5", "keep must be"},
        {"keep=0.5; frames=3", "keep must be"},
        {"frames=4294967297", "frames must be"},
        {"metrik=gradient", "did you mean metric?"},
        {"endpoint=ipc://a", "endpoint belongs in a channel"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        assert_false(lk_settings_assign(&settings, cases[i].text, &error));
        assert_contains(error.text, cases[i].message);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_defaults_are_the_documented_ones),
        cmocka_unit_test(every_default_in_the_table_is_allowed),
        cmocka_unit_test(a_channel_overrides_the_top_wherever_that_is_written),
        cmocka_unit_test(only_sub_connects_unless_bind_says_otherwise),
        cmocka_unit_test(text_that_libconfig_alone_refuses_is_accepted),
        cmocka_unit_test(a_syntax_error_is_explained_with_its_line),
        cmocka_unit_test(a_file_in_utf16_is_recognised),
        cmocka_unit_test(the_error_for_a_bad_value_says_what_is_allowed),
        cmocka_unit_test(quotes_are_blamed_only_where_a_setting_takes_none),
        cmocka_unit_test(a_missing_misplaced_or_duplicate_setting_is_named),
        cmocka_unit_test(an_assignment_is_written_as_in_the_file_or_unquoted),
        cmocka_unit_test(a_bad_assignment_is_explained),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
