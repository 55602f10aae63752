/* Tests how `lk_cards_clean` makes a sender's cards valid FITS. */
#include "daemon/formats/fits/cards.h"

#include "daemon/util/text.h"
#include "tests/support/check.h"

/* Cards before and after cleaning, in JSON with ' for ". A list ends with a NULL `given`. */
typedef struct test_case {
    const char *given, *clean;
    const char *warning; /* part of the first warning, or NULL for none */
} test_case;

static json_t *load(const char *quoted)
{
    char text[256];
    snprintf(text, sizeof text, "%s", quoted);
    for (char *quote = text; (quote = strchr(quote, '\''));)
        *quote = '"';
    json_t *json = json_loads(text, JSON_DECODE_ANY, NULL);
    assert_non_null(json);
    return json;
}

static void assert_cleaned(const test_case *cases)
{
    for (; cases->given; cases++) {
        json_t *given = load(cases->given), *expected = load(cases->clean);
        json_t *warnings = json_array(), *clean = lk_cards_clean(given, warnings);
        if (!json_equal(clean, expected))
            fail_msg("%s became %s", cases->given, lk_json_dump(clean));
        if (cases->warning)
            assert_contains(json_string_value(json_array_get(warnings, 0)), cases->warning);
        else
            assert_int_equal(json_array_size(warnings), 0);
        json_decref(given);
        json_decref(expected);
        json_decref(warnings);
        json_decref(clean);
    }
}

static void usable_cards_pass_without_a_warning(void **state)
{
    (void)state;
    assert_cleaned((const test_case[]){
        {"{'A': 1, 'B': 2.5}", "{'A': [1, ''], 'B': [2.5, '']}", NULL},
        {"{'A': true, 'B': ['x', 'why']}", "{'A': [true, ''], 'B': ['x', 'why']}", NULL},
        {"{' hierarch det.gain ': 2}", "{'DET.GAIN': [2, '']}", NULL},
        {"{'comment': 'a', 'HISTORY': ['b', 'c']}", "{'COMMENT': ['a'], 'HISTORY': ['b', 'c']}",
         NULL},
        {"{'RADESYS': 'FK4-NO-E '}", "{'RADESYS': ['FK4-NO-E ', '']}", NULL},
        {"{'DATE': '2026-03-14'}", "{'DATE': ['2026-03-14', '']}", NULL},
        {"{'DATE-END': '2026-03-14 03:15:00+01'}", "{'DATE-END': ['2026-03-14T02:15:00', '']}",
         NULL},
        {0},
    });
}

static void structural_cards_are_left_out_however_they_are_spelt(void **state)
{
    (void)state;
    assert_cleaned((const test_case[]){
        {"{'BZERO': 5, 'A': 1}", "{'A': [1, '']}", "card BZERO was left out: it is structural"},
        {"{'naxis3': 5}", "{}", "structural"},
        {"{'END ': 5}", "{}", "structural"},
        {"{'HIERARCH HIERARCH  BSCALE': 2}", "{}", "structural"},
        {"{'CHECKSUM': 'x'}", "{}", "structural"},
        {"{'SELRANK': 1}", "{}", "set by luckyd"},
        {0},
    });
}

static void unusable_cards_are_left_out(void **state)
{
    (void)state;
    assert_cleaned((const test_case[]){
        {"[1]", "{}", "not a JSON object"},
        {"{'A': {}}", "{}", "not a string, a finite number or a boolean"},
        {"{'A': null}", "{}", "not a string, a finite number or a boolean"},
        {"{'A': [1, 2]}", "{}", "not a string, a finite number or a boolean"},
        {"{'': 1}", "{}", "a name is"},
        {"{'A=B': 1}", "{}", "a name is"},
        {"{'A1234567890123456789012345678901234567890': 1}", "{}", "a name is"},
        {"{'A': 1, 'a': 2}", "{'A': [1, '']}", "another card has that name"},
        {"{'HISTORY': ['a', 1]}", "{'HISTORY': ['a']}", "not a string"},
        {0},
    });
}

static void a_value_of_the_wrong_type_survives_as_a_comment(void **state)
{
    (void)state;
    assert_cleaned((const test_case[]){
        {"{'OBJECT': 7}", "{'COMMENT': ['OBJECT was given as 7']}", "wants a string"},
        {"{'EPOCH': 'J'}", "{'COMMENT': ['EPOCH was given as \\'J\\'']}", "wants a number"},
        {"{'RADESYS': 'J2000'}", "{'COMMENT': ['RADESYS was given as \\'J2000\\'']}", "standard"},
        {"{'SSYSOBSA': 'LSRK x'}", "{'COMMENT': ['SSYSOBSA was given as \\'LSRK x\\'']}",
         "standard"},
        {"{'EXTVER': 1.5}", "{'COMMENT': ['EXTVER was given as 1.5']}", "wants a whole number"},
        {"{'DATE-OBS': 3}", "{'COMMENT': ['DATE-OBS was given as 3']}", "wants an ISO 8601 date"},
        {0},
    });
}

static void text_beyond_ascii_is_percent_encoded(void **state)
{
    (void)state;
    assert_cleaned((const test_case[]){
        {"{'A': ['Hα', 'a\\nb']}", "{'A': ['H%CE%B1', 'a%0Ab']}", "percent-encoded"},
        {"{'COMMENT': '\\u007f'}", "{'COMMENT': ['%7F']}", "percent-encoded"},
        {0},
    });
}

static void warnings_are_not_repeated_and_are_bounded(void **state)
{
    (void)state;
    json_t *warnings = json_array();
    lk_warn(warnings, "again");
    lk_warn(warnings, "again");
    assert_int_equal(json_array_size(warnings), 1);
    for (int i = 0; i < 1000; i++)
        lk_warn(warnings, "%d", i);
    assert_int_equal(json_array_size(warnings), 32);
    json_decref(warnings);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(usable_cards_pass_without_a_warning),
        cmocka_unit_test(structural_cards_are_left_out_however_they_are_spelt),
        cmocka_unit_test(unusable_cards_are_left_out),
        cmocka_unit_test(a_value_of_the_wrong_type_survives_as_a_comment),
        cmocka_unit_test(text_beyond_ascii_is_percent_encoded),
        cmocka_unit_test(warnings_are_not_repeated_and_are_bounded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
