/* Tests the escaping, format and rate limit of log messages. */
#include "daemon/util/log.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/check.h"

static void control_characters_are_escaped_and_other_text_is_not(void **state)
{
    (void)state;
    static const struct {
        const char *given, *printed;
    } cases[] = {
        {"Hα at 20 °C … 100%s", "Hα at 20 °C … 100%s"},
        {"one\r\ntwo\t", "one\\x0d\\x0atwo\\x09"},
        {"\033[31m\x7f", "\\x1b[31m\\x7f"},
        {"\xc2\x85\xc2\x9b", "\\xc2\\x85\\xc2\\x9b"},
        {"\xe2\x80\xa8 \xe2\x80\xa9", "\\xe2\\x80\\xa8 \\xe2\\x80\\xa9"},
        {"cut \xe2\x80", "cut \xe2\x80"},
        {"cut \xc2", "cut \xc2"},
    };
    for (int i = 0; i < LK_LENGTH(cases); i++) {
        char printed[64] = "";
        FILE *stream = fmemopen(printed, sizeof printed, "w");
        lk_print_text(stream, cases[i].given);
        fclose(stream);
        assert_string_equal(printed, cases[i].printed);
    }
}

/* Returns what logging `message` writes to standard error. It is valid until the next call. */
static const char *logged(lk_log_level level, const char *message)
{
    static char text[8192];
    const int saved_stderr = dup(STDERR_FILENO), capture = memfd_create("log", 0);
    dup2(capture, STDERR_FILENO);
    lk_log(level, "%s", message);
    dup2(saved_stderr, STDERR_FILENO);
    const ssize_t size = pread(capture, text, sizeof text - 1, 0);
    text[LK_MAX(size, 0)] = '\0';
    close(capture);
    close(saved_stderr);
    return text;
}

static void a_message_is_one_line_that_names_program_and_level(void **state)
{
    (void)state;
    assert_string_equal(logged(LK_ERROR, "a\nb"), "log: error: a\\x0ab\n");
    assert_string_equal(logged(LK_WARNING, "a"), "log: warning: a\n");
    assert_string_equal(logged(LK_INFO, "a"), "log: a\n");
}

static void a_long_message_is_cut_but_still_ends_its_line(void **state)
{
    (void)state;
    char message[5000] = "";
    memset(message, 'x', sizeof message - 1);
    const char *line = logged(LK_INFO, message);
    assert_in_range(strlen(line), 1000, 3000);
    assert_int_equal(strcspn(line, "\n"), strlen(line) - 1);
}

static void a_flood_is_cut_to_ten_until_its_window_ends(void **state)
{
    (void)state;
    lk_log_limit limit = {.window_end_ns = INT64_MAX};
    for (int i = 0; i < 25; i++)
        assert_int_equal(lk_log_allows(&limit, "camera"), i < 10);
    assert_int_equal(limit.dropped, 15);
    limit.window_end_ns = 0;
    assert_true(lk_log_allows(&limit, "camera"));
}

int main(void)
{
    program_invocation_short_name = "log";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(control_characters_are_escaped_and_other_text_is_not),
        cmocka_unit_test(a_message_is_one_line_that_names_program_and_level),
        cmocka_unit_test(a_long_message_is_cut_but_still_ends_its_line),
        cmocka_unit_test(a_flood_is_cut_to_ten_until_its_window_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
