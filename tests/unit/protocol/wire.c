/* Tests the parsing of wire headers, including those that are not valid JSON. */
#include "daemon/protocol/wire.h"

#include "daemon/formats/fits/cards.h"
#include "daemon/util/text.h"
#include "tests/support/check.h"

enum { PIXEL_BYTES = 12 };

/* A valid header without its closing brace. A member that follows overrides one of these. */
#define VALID "{\"shape\": [2, 3], \"type\": \"uint16\", \"burst\": \"b\", \"index\": 1"

static lk_wire_header header;
static lk_error error;

static bool parse(const char *text, size_t size, size_t pixel_bytes)
{
    lk_wire_header_clear(&header);
    error.text[0] = '\0';
    return lk_wire_header_parse(&header, text, size, pixel_bytes, &error);
}

/* Parses the valid header with more `members`, in which ' stands for ". */
static bool parse_with(const char *members, size_t pixel_bytes)
{
    char text[512];
    snprintf(text, sizeof text, VALID ", %s}", members);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    return parse(text, strlen(text), pixel_bytes);
}

static const lk_frame *frame_with(const char *members)
{
    assert_ok(parse_with(members, PIXEL_BYTES), &error);
    return &header.frame;
}

static void every_field_is_read(void **state)
{
    (void)state;
    const lk_frame *frame = frame_with("'run': 'r', 'count': 7, 'kind': 'flat', 'other': [], "
                                       "'time': '2026-03-14T03:15:00+01', 'cards': {'A': 1}");
    assert_true(lk_format_equal(frame->format, (lk_format){{2, 3}, LK_UINT16}));
    assert_string_equal(frame->burst, "b");
    assert_string_equal(frame->run, "r");
    assert_int_equal(frame->index, 1);
    assert_int_equal(frame->count, 7);
    assert_int_equal(frame->kind, LK_FLAT);
    assert_string_equal(frame->time, "2026-03-14T02:15:00");
    assert_string_equal(frame->cards, "{\"A\":1}");
}

static void null_counts_as_absent(void **state)
{
    (void)state;
    const lk_frame *frame =
        frame_with("'run': null, 'count': null, 'kind': null, 'time': null, 'cards': null");
    assert_null(frame->run);
    assert_int_equal(frame->count, 0);
    assert_int_equal(frame->kind, LK_SCIENCE);
    assert_string_equal(frame->time, "");
    assert_null(frame->cards);
}

static void every_pixel_type_has_its_name_and_size(void **state)
{
    (void)state;
    static const struct {
        const char *member;
        size_t bytes;
    } types[LK_PIXEL_TYPES] = {
        [LK_UINT8] = {"'type': 'uint8'", 6},      [LK_UINT16] = {"'type': 'uint16'", 12},
        [LK_INT16] = {"'type': 'int16'", 12},     [LK_INT32] = {"'type': 'int32'", 24},
        [LK_UINT32] = {"'type': 'uint32'", 24},   [LK_FLOAT32] = {"'type': 'float32'", 24},
        [LK_FLOAT64] = {"'type': 'float64'", 48},
    };
    for (lk_pixel_type type = 0; type < LK_PIXEL_TYPES; type++) {
        assert_ok(parse_with(types[type].member, types[type].bytes), &error);
        assert_int_equal(header.frame.format.type, type);
    }
}

static void whole_numbers_may_be_reals_and_may_name_a_burst(void **state)
{
    (void)state;
    assert_int_equal(frame_with("'index': 3.0")->index, 3);
    assert_string_equal(frame_with("'burst': 1e3")->burst, "1000");
    assert_string_equal(frame_with("'burst': 9223372036854775807")->burst, "9223372036854775807");
}

static void an_area_detector_header_is_taken_as_it_is(void **state)
{
    (void)state;
    const lk_frame *frame = frame_with("'burst': null, 'index': null, 'htype': 'array-1.0', "
                                       "'frame': 5000000000, 'ndattr': {'A': 1}");
    assert_string_equal(frame->burst, "");
    assert_int_equal(frame->number, 5000000000);
    assert_string_equal(frame->cards, "{\"A\":1}");
}

static void cards_win_over_attributes(void **state)
{
    (void)state;
    assert_string_equal(frame_with("'ndattr': {'A': 1, 'B': 2}, 'cards': {'A': 3}")->cards,
                        "{\"A\":3,\"B\":2}");
}

#define ID_OF_64 "0123456789abcdef0123456789ABCDEF0123456789abcdef0123456789ab_-.F"

static void the_stated_limits_are_allowed(void **state)
{
    (void)state;
    assert_string_equal(frame_with("'burst': '" ID_OF_64 "'")->burst, ID_OF_64);
    assert_int_equal(frame_with("'index': 9999, 'count': 10000")->count, 10000);
    assert_ok(parse_with("'shape': [16384, 16384], 'type': 'float64'", 2048 * LK_MIB), &error);
}

static void a_bad_field_is_named(void **state)
{
    (void)state;
    static const struct {
        const char *members, *message;
    } cases[] = {
        {"'shape': null", "shape must be [rows, columns], each from 1 to 16384"},
        {"'shape': [2, 3, 1]", "shape must be"},
        {"'shape': [0, 3]", "shape must be"},
        {"'shape': [2, 16385]", "shape must be"},
        {"'shape': [2, 2.5]", "shape must be"},
        {"'shape': [2, 4]", "the pixels are 12 bytes, but shape [2, 4] of type uint16 is 16"},
        {"'type': 'int64'", "type must be uint8, uint16, int16, int32, uint32, float32 or float64"},
        {"'burst': ''", "burst must be"},
        {"'burst': '..'", "burst must be"},
        {"'burst': 'a/b'", "burst must be"},
        {"'burst': 'a~2'", "burst must be"},
        {"'burst': 'a\\u0000b'", "burst must be"},
        {"'burst': 'a\\d'", "burst must be"},
        {"'run': 'a\\u0000'", "run must be"},
        {"'run': 'caf\xe9'", "run must be"},
        {"'run': 'a\tb'", "run must be"},
        {"'run': 'C:\\data'", "run must be"},
        {"'run': '\\ud800'", "run must be"},
        {"'burst': 'x" ID_OF_64 "'", "burst must be"},
        {"'burst': 9223372036854775808", "burst must be"},
        {"'burst': null", "needs burst and index, or frame"},
        {"'burst': null, 'frame': -1", "frame must be"},
        {"'index': null", "needs index"},
        {"'index': -1", "index must be a whole number from 0 to 9999"},
        {"'index': 10000", "index must be"},
        {"'index': 4294967296", "index must be"},
        {"'index': NaN", "index must be"},
        {"'index': '1'", "index must be"},
        {"'count': 0", "count must be a whole number from 1 to 10000"},
        {"'count': 10001", "count must be"},
        {"'run': 1", "run must be a string"},
        {"'kind': 'bias'", "kind must be science, dark, flat or other"},
        {"'index' 1", "the header is not JSON"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        if (parse_with(cases[i].members, PIXEL_BYTES))
            fail_msg("%s was taken", cases[i].members);
        assert_contains(error.text, cases[i].message);
    }
}

static void a_refused_header_still_names_its_frame(void **state)
{
    (void)state;
    assert_false(parse_with("'run': 'r', 'shape': 0", PIXEL_BYTES));
    assert_string_equal(header.frame.burst, "b");
    assert_string_equal(header.frame.run, "r");
    assert_int_equal(header.frame.index, 1);

    assert_false(parse("[]", 2, PIXEL_BYTES));
    assert_contains(error.text, "must be a JSON object");
    assert_int_equal(header.frame.index, -1);
}

static void a_header_may_be_64_kib_and_no_more(void **state)
{
    (void)state;
    static char text[LK_MAX_HEADER_BYTES + 2];
    snprintf(text, sizeof text, "%*s", -(LK_MAX_HEADER_BYTES + 1), VALID "}");
    assert_ok(parse(text, LK_MAX_HEADER_BYTES, PIXEL_BYTES), &error);
    assert_false(parse(text, LK_MAX_HEADER_BYTES + 1, PIXEL_BYTES));
    assert_contains(error.text, "the limit is 64 KiB");
}

static void an_unusable_number_loses_only_its_card(void **state)
{
    (void)state;
    static const char *const numbers[] = {
        "NaN",     "-nan", "inf", "-Infinity", "1e999", "18446744073709551615",
        "-1.#IND", ".5",   "007", "None",      "x"};
    for (int i = 0; i < LK_LENGTH(numbers); i++) {
        char members[128];
        snprintf(members, sizeof members, "'cards': {'A': '\\' NaN ', 'B':%s,'C': 2}", numbers[i]);
        assert_string_equal(frame_with(members)->cards, "{\"A\":\"\\\" NaN \",\"B\":{},\"C\":2}");
    }
}

static json_t *cards_with(const char *members)
{
    static json_t *cards;
    json_decref(cards);
    return cards = json_loads(frame_with(members)->cards, 0, NULL);
}

static void a_broken_string_is_taken_literally(void **state)
{
    (void)state;
    static const struct {
        const char *given, *meant;
    } cases[] = {
        {"20 \xb0", "20 °"},
        {"H\xce\xb1\tline", "Hα\tline"},
        {"\xed\xa0\xb0", "í\xc2\xa0°"},
        {"C:\\data", "C:\\data"},
        {"C:\\new\\users", "C:\\new\\users"},
        {"C:\\data\\", "C:\\data\\"},
        {"\\udce9", "\\udce9"},
        {"}}\xb0", "}}°"},
        {"1.25' filter", "1.25\" filter"},
        {"'a', 'b'", "\"a\", \"b\""},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        char members[128];
        snprintf(members, sizeof members, "'cards': {'A': '%s', 'B': 2}, 'run': 'é\\n'",
                 cases[i].given);
        const json_t *cards = cards_with(members);
        assert_string_equal(lk_json_string_at(cards, "A"), cases[i].meant);
        assert_int_equal(lk_json_integer_at(cards, "B"), 2);
        assert_non_null(json_object_get(cards, LK_BROKEN_CARDS));
        assert_string_equal(header.frame.run, "é\n");
    }

    static const char padded[] = VALID ", \"cards\": {\"A\": \"Zyla\0\0\"}, \"x\": \"\xff\"}";
    assert_ok(parse(padded, sizeof padded, PIXEL_BYTES), &error);
    assert_contains(header.frame.cards, "\"A\":\"Zyla\"");
    assert_string_equal(frame_with("'cards': {'A': 'Zyla\\u0000'}")->cards, "{\"A\":\"Zyla\"}");
}

static void only_attributes_may_be_paths_that_read_as_escapes(void **state)
{
    (void)state;
    const json_t *cards = cards_with(
        "'cards': {'A': 'D:\\new'}, 'ndattr': {'B': '\\\\nas\\raw', 'C': '\\u00e9\\\\ \\''}");
    assert_string_equal(lk_json_string_at(cards, "A"), "D:\new");
    assert_string_equal(lk_json_string_at(cards, "B"), "\\\\nas\\raw");
    assert_string_equal(lk_json_string_at(cards, "C"), "é\\ \"");
}

static void an_attribute_may_be_any_byte_wherever_it_stands(void **state)
{
    (void)state;
    static const char *const forms[] = {"\"X\":?,\"A\":\"a\",\"B\":2",
                                        "\"A\":\"a\",\"X\":?,\"B\":2",
                                        "\"A\":\"a\",\"B\":2,\"X\":?"};
    for (int i = 0; i < 256 * LK_LENGTH(forms); i++) {
        char text[256];
        const int size = snprintf(text, sizeof text, VALID ", \"ndattr\":{%s}}", forms[i / 256]);
        *strchr(text, '?') = (char)i;
        assert_ok(parse(text, size, PIXEL_BYTES), &error);
        assert_contains(header.frame.cards, "\"A\":\"a\"");
        assert_contains(header.frame.cards, "\"B\":2");
    }
}

static void invalid_json_in_cards_loses_no_other_field(void **state)
{
    (void)state;
    static const char *const members[] = {
        "'cards': {A: 1}, 'kind': 'dark'",
        "'cards': {'A' 1, '\xff': 2}, 'kind': 'dark'",
        "'cards': {'A': 1 'B': [2}, 'kind': 'dark'",
        "'cards': {'A': 'b}, 'kind': 'dark'",
        "'cards': NaN, 'kind': 'dark'",
        "'kind': 'dark', 'ndattr': {,'A':1,,'B':2,}",
        "'kind': 'dark', 'ndattr': {'A':'{'b':{'c':'d'},'kind':'flat'}','B':2}",
    };
    for (int i = 0; i < LK_LENGTH(members); i++)
        assert_int_equal(frame_with(members[i])->kind, LK_DARK);
    assert_false(parse_with("'other': 'a' 'kind': 'dark'", PIXEL_BYTES));
}

static void a_last_comma_is_ignored_but_no_gap_in_a_list(void **state)
{
    (void)state;
    assert_string_equal(
        frame_with("'shape': [2, 3,], 'cards': {'A': ',}', 'B': [1, 'c',\n], }, ")->cards,
        "{\"A\":\",}\",\"B\":[1,\"c\"]}");
    assert_false(parse_with("'shape': [2,, 3]", PIXEL_BYTES));
    assert_false(parse_with("'shape': [2, 3,,]", PIXEL_BYTES));
}

static void the_number_is_set_only_by_a_running_number(void **state)
{
    (void)state;
    assert_int_equal(frame_with("'frame': 7")->number, -1);
    assert_false(parse_with("'burst': null, 'frame': -5", PIXEL_BYTES));
    assert_int_equal(header.frame.number, -1);
    assert_false(parse("{", 1, PIXEL_BYTES));
    assert_int_equal(header.frame.number, -1);
    assert_false(parse_with("'burst': null, 'frame': 0, 'shape': 0", PIXEL_BYTES));
    assert_int_equal(header.frame.number, 0);
}

static void a_byte_order_mark_and_a_terminator_are_ignored(void **state)
{
    (void)state;
    static const char framed[] = "\xef\xbb\xbf" VALID ", \"cards\": {\"A\": NaN}}\0";
    static const char trailed[] = VALID "}\0more";
    assert_ok(parse(framed, sizeof framed, PIXEL_BYTES), &error);
    assert_false(parse(trailed, sizeof trailed, PIXEL_BYTES));
}

static void assert_valid(const lk_frame *frame)
{
    assert_int_equal(lk_format_bytes(frame->format), PIXEL_BYTES);
    assert_in_range(frame->count, 0, LK_MAX_FRAMES);
    if (frame->burst[0]) {
        assert_true(lk_is_id(frame->burst));
        assert_in_range(frame->index, 0, LK_MAX_FRAMES - 1);
    } else {
        assert_true(frame->number >= 0);
    }
}

static void a_damaged_header_is_valid_or_refused_with_a_reason(void **state)
{
    (void)state;
    static const char whole[] = VALID ", \"frame\": 4, \"count\": 10, \"cards\": {\"A\": NaN}, "
                                      "\"time\": \"2026-03-14T02:15:00.1+01\"}";
    static const char damage[] = "\"\\{}[]:,-./ 019eN\xff";
    uint64_t seed = 1;
    int taken = 0;
    for (int round = 0; round < 10000; round++) {
        /* The buffer has the exact size, so that a sanitizer sees a read past the end. */
        const int size = round % 4 ? LK_LENGTH(whole) - 1 : 1 + random_below(&seed, sizeof whole);
        char *text = malloc(size);
        memcpy(text, whole, size);
        for (int hits = 1 + random_below(&seed, 3); hits > 0; hits--) {
            const int at = random_below(&seed, size);
            text[at] = damage[random_below(&seed, sizeof damage)];
        }
        const bool ok = parse(text, size, PIXEL_BYTES);
        free(text);
        taken += ok;
        if (ok)
            assert_valid(&header.frame);
        else
            assert_string_not_equal(error.text, "");
    }
    assert_in_range(taken, 100, 9900);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_field_is_read),
        cmocka_unit_test(null_counts_as_absent),
        cmocka_unit_test(every_pixel_type_has_its_name_and_size),
        cmocka_unit_test(whole_numbers_may_be_reals_and_may_name_a_burst),
        cmocka_unit_test(an_area_detector_header_is_taken_as_it_is),
        cmocka_unit_test(cards_win_over_attributes),
        cmocka_unit_test(the_stated_limits_are_allowed),
        cmocka_unit_test(a_bad_field_is_named),
        cmocka_unit_test(a_refused_header_still_names_its_frame),
        cmocka_unit_test(a_header_may_be_64_kib_and_no_more),
        cmocka_unit_test(an_unusable_number_loses_only_its_card),
        cmocka_unit_test(a_broken_string_is_taken_literally),
        cmocka_unit_test(only_attributes_may_be_paths_that_read_as_escapes),
        cmocka_unit_test(an_attribute_may_be_any_byte_wherever_it_stands),
        cmocka_unit_test(invalid_json_in_cards_loses_no_other_field),
        cmocka_unit_test(a_last_comma_is_ignored_but_no_gap_in_a_list),
        cmocka_unit_test(the_number_is_set_only_by_a_running_number),
        cmocka_unit_test(a_byte_order_mark_and_a_terminator_are_ignored),
        cmocka_unit_test(a_damaged_header_is_valid_or_refused_with_a_reason),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
