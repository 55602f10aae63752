/* `lucky report`: sums up the bursts of an archive, which it only reads. */
#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/lucky/command.h"
#include "tools/lucky/commands/report/page.h"
#include "tools/lucky/commands/report/records.h"
#include "tools/lucky/commands/report/summaries.h"

static bool write_page(const lk_report *report, const char *path, lk_error *error)
{
    char *page = lk_report_page(report, error);
    bool ok = page != NULL;
    if (ok && strcmp(path, "-") == 0)
        puts(page);
    else if (ok)
        ok = lk_save_in(NULL, path, page, LK_SAVE_NEW, error);
    free(page);
    return ok;
}

static bool write_report(const lk_report *report, const lk_args *args, lk_error *error)
{
    if (lk_args_get(args, "html"))
        return write_page(report, lk_args_get(args, "html"), error);
    if (lk_args_get(args, "csv"))
        return lk_report_print_csv(report, error);
    if (lk_args_get(args, "json"))
        return lk_report_print_json(report, error);
    lk_report_print_tables(report);
    return true;
}

static bool check_options(const lk_args *args, lk_error *error)
{
    const char *html = lk_args_get(args, "html"), *day = lk_args_get(args, "day");
    if (!!html + !!lk_args_get(args, "csv") + !!lk_args_get(args, "json") > 1)
        return lk_fail(error, "give only one of --csv, --json and --html");
    if (day && !lk_is_day(day))
        return lk_fail(error, "--day must be YYYYMMDD, such as 20260314");
    return !html || (*html && strlen(html) < LK_FOLDER_SIZE) ||
           lk_fail(error, "--html needs a path of 1 to %d bytes", LK_FOLDER_SIZE - 1);
}

/* Sets `*output` to the folders that --config names, and leaves it alone without that option. */
static bool read_config(const lk_args *args, const lk_output **output, lk_error *error)
{
    static lk_settings settings;
    const char *path = lk_args_get(args, "config");
    if (!path)
        return true;
    lk_settings_init(&settings);
    *output = &settings.output;
    return lk_settings_load(&settings, path, LK_FOR_FILES, error) &&
           (settings.output.root[0] || lk_fail(error, "%s has no output.root", path));
}

static int run(const lk_args *args)
{
    const lk_burst_filter filter = {lk_args_get(args, "channel"), lk_args_get(args, "day")};
    const char *html = lk_args_get(args, "html");
    lk_report report = {0};
    lk_error error;
    if (!check_options(args, &error) || !read_config(args, &report.output, &error))
        return lk_usage_error(error.text);
    if (html && strcmp(html, "-") != 0 && lk_exists(html))
        return lk_exit_status(lk_fail(&error, "%s exists already, and is left as it is", html),
                              &error);

    const bool ok = lk_stored_bursts_list(&report.bursts, args->operands, args->operand_count,
                                          filter, &error) &&
                    lk_report_read(&report, &error) && write_report(&report, args, &error);
    const size_t problems = json_array_size(report.bursts.problems);
    fflush(stdout);
    for (size_t i = 0; i < problems; i++)
        lk_log(LK_ERROR, "%s", json_string_value(json_array_get(report.bursts.problems, i)));
    lk_report_free(&report);
    return ok && problems > 0 ? EXIT_FAILURE : lk_exit_status(ok, &error);
}

const lk_command lk_report_command = {
    .name = "report",
    .operands = "ARCHIVE...",
    .summary = "Sum up stored bursts as a table, as CSV or JSON, or as a web page",
    .details =
        "An ARCHIVE is an output root, a channel's or a day's folder in one, or a manifest.\n"
        "Each burst counts once, at its latest revision. Times are in UTC. The seeing is the\n"
        "median r0 in cm, or if that is unknown, lambda / r0 in pixels.",
    .options =
        (const lk_option[]){
            {"channel", "NAME", "only this channel"},
            {"day", "YYYYMMDD", "only this day's folder"},
            {"csv", NULL, "print a row for each burst, for a spreadsheet"},
            {"json", NULL, "print an object for each burst, one a line"},
            {"html", "FILE", "write one page with plots and pictures; - is standard output"},
            {"config", "FILE", "the daemon's settings, if they put products outside the root"},
            {0},
        },
    .min_operands = 1,
    .max_operands = -1,
    .run = run,
};
