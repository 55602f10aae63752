/* Tests the parsing of ISO 8601 timestamps, and that the clock writes their canonical form. */
#include "daemon/util/clock.h"

#include "tests/support/check.h"

static void times_are_rewritten_as_utc(void **state)
{
    (void)state;
    static const struct {
        const char *given, *utc;
    } cases[] = {
        {"2026-03-14T02:15:00.012", "2026-03-14T02:15:00.012"},
        {"2026-03-14 02:15:00Z", "2026-03-14T02:15:00"},
        {"2026-03-14t02:15:00,5z", "2026-03-14T02:15:00.5"},
        {"20260314T021500", "2026-03-14T02:15:00"},
        {"2026-03-14T02:15:59.999999999999", "2026-03-14T02:15:59.999999999"},
        {"2026-03-14T02:15:00.25+05:30", "2026-03-13T20:45:00.25"},
        {"2026-03-14T02:15:00-0330", "2026-03-14T05:45:00"},
        {"2026-12-31T23:00:00-10", "2027-01-01T09:00:00"},
        {"2028-03-01T00:00:00+01:00", "2028-02-29T23:00:00"},
        {"2017-01-01T00:59:60+01:00", "2016-12-31T23:59:60"},
        {"2026-03-14T02:15", "2026-03-14T02:15:00"},
        {"20260314T0215+03", "2026-03-13T23:15:00"},
        {"2026-03-14", "2026-03-14"},
        {"1969-12-31T23:59:59", "1969-12-31T23:59:59"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        char time[LK_TIME_SIZE] = "refused";
        lk_time_parse(cases[i].given, time);
        assert_string_equal(time, cases[i].utc);
    }
}

static void malformed_and_impossible_times_are_refused(void **state)
{
    (void)state;
    static const char *const cases[] = {
        "",
        "2026-03-14T",
        "2026-03-14T02",
        "2026-03-14T02:15:",
        "2026-03-14T02:15.5",
        "0001-01-01T00:00+01",
        "9999-12-31T23:59-01",
        "2026-3-14T02:15:00",
        "2026-0314T02:15:00",
        "20260314T02:15:00",
        "0000-01-01T00:00:00",
        "2026-00-14T02:15:00",
        "2026-13-14T02:15:00",
        "2026-03-00T02:15:00",
        "2026-04-31T02:15:00",
        "2100-02-29T02:15:00",
        "2026-03-14T24:00:00",
        "2026-03-14T02:60:00",
        "2026-03-14T02:15:61",
        "2026-03-14T02:15:00.",
        "2026-03-14T02:15:00+",
        "2026-03-14T02:15:00+24",
        "2026-03-14T02:15:00+01:",
        "2026-03-14T02:15:00Z+01",
        "2026-03-14T02:15:00 UTC",
    };
    char time[LK_TIME_SIZE];
    for (int i = 0; i < LK_LENGTH(cases); i++)
        if (lk_time_parse(cases[i], time))
            fail_msg("\"%s\" was taken as %s", cases[i], time);
}

static void the_wall_clock_writes_a_canonical_timestamp(void **state)
{
    (void)state;
    char now[LK_TIME_SIZE], parsed[LK_TIME_SIZE];
    lk_clock_utc(now);
    assert_true(lk_time_parse(now, parsed));
    assert_string_equal(parsed, now);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_rewritten_as_utc),
        cmocka_unit_test(malformed_and_impossible_times_are_refused),
        cmocka_unit_test(the_wall_clock_writes_a_canonical_timestamp),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
