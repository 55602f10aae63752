#include "tools/lucky/commands/report/page.h"

#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/asset.h"
#include "tools/lucky/commands/report/pictures.h"
#include "tools/lucky/commands/report/plots.h"
#include "tools/lucky/commands/report/summaries.h"

extern const lk_asset lk_report_style[]; /* style.css */

enum { MAX_PROBLEMS = 20 /* that the page lists */ };

static lk_label days_of(const lk_report *report)
{
    const char *first = NULL, *last = NULL;
    for (size_t i = 0; i < report->bursts.count; i++) {
        const char *day = report->bursts.at[i].address.day;
        first = !first || strcmp(day, first) < 0 ? day : first;
        last = !last || strcmp(day, last) > 0 ? day : last;
    }
    if (lk_text_equal(first, last))
        return lk_label_day(first ? first : "");
    return lk_label_of("%s to %s", lk_label_day(first).text, lk_label_day(last).text);
}

static void print_head(const lk_report *report, FILE *out)
{
    const lk_label days = days_of(report);
    fprintf(out,
            "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n"
            "<meta http-equiv=Content-Security-Policy "
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
            "<meta name=viewport content=\"width=device-width, initial-scale=1\">\n"
            "<link rel=icon href=\"data:,\">\n<title>Observing report %s</title>\n"
            "<style>\n%.*s</style>\n"
            "<header><h1>Observing report <b>%s</b></h1>"
            "<span class=faint>Times are in UTC · luckyd " LK_VERSION "</span></header>\n",
            days.text, (int)lk_report_style->size, lk_report_style->bytes, days.text);
}

static void print_problems(const json_t *problems, FILE *out)
{
    const size_t count = json_array_size(problems);
    if (count == 0)
        return;
    fprintf(out,
            "<section class=problems><h3>This report is incomplete: %s could not be read</h3><ul>",
            lk_label_counted((int64_t)count, "file").text);
    for (size_t i = 0; i < LK_MIN(count, MAX_PROBLEMS); i++) {
        fputs("<li>", out);
        lk_html_print_text(out, json_string_value(json_array_get(problems, i)));
    }
    fputs("</ul></section>\n", out);
}

static void print_headline(FILE *out, const char *name, lk_label value, lk_label detail)
{
    fprintf(out, "<div><dt>%s</dt><dd><b>%s</b><span>%s</span></dd></div>", name, value.text,
            detail.text);
}

/* Returns "r₀" or "λ / r₀" for what `lk_label_seeing` gives, or NULL if the seeing is unknown. */
static const char *seeing_symbol(const lk_report *report, lk_rows rows)
{
    if (!isnan(lk_report_median(report, rows, LK_FIGURE_R0)))
        return "r₀";
    return isnan(lk_report_median(report, rows, LK_FIGURE_LAMBDA_OVER_R0)) ? NULL : "λ / r₀";
}

static void print_headlines(const lk_report *report, lk_rows channel, const lk_totals *totals,
                            FILE *out)
{
    const int64_t *frames = totals->frames;
    const int64_t judged = frames[LK_GOOD] + frames[LK_BAD] + frames[LK_INVALID];
    const char *symbol = seeing_symbol(report, channel);
    const lk_disk_use disk = totals->disk;
    fputs("<dl>", out);
    print_headline(out, "Science bursts", lk_label_count(totals->bursts[LK_SCIENCE]),
                   lk_label_of("and %s, %s", lk_label_counted(totals->bursts[LK_DARK], "dark").text,
                               lk_label_counted(totals->bursts[LK_FLAT], "flat").text));
    print_headline(out, "Good frames", lk_label_count(frames[LK_GOOD]),
                   lk_label_of("of %s, with %s invalid", lk_label_count(judged).text,
                               lk_label_count(frames[LK_INVALID]).text));
    if (symbol)
        print_headline(
            out, lk_label_of("Median %s", symbol).text, lk_label_seeing(report, channel),
            lk_label_of("best %s",
                        lk_label_seeing(report, lk_report_best(report, channel, 1)).text));
    print_headline(out, "Time in gaps", lk_label_duration(totals->gaps_s),
                   lk_label_counted(totals->gaps, "gap"));
    print_headline(out, "Disk use", lk_label_size(lk_disk_use_total(disk)),
                   lk_label_of("%s good, %s bad, %s products", lk_label_size(disk.good).text,
                               lk_label_size(disk.bad).text, lk_label_size(disk.products).text));
    fputs("</dl>\n", out);
}

static void print_note(FILE *out, int64_t count, const char *noun, const char *text)
{
    if (count > 0)
        fprintf(out, "<li>%s %s", lk_label_counted(count, noun).text, text);
}

static void print_notes(const lk_totals *totals, FILE *out)
{
    fputs("<ul class=notes>", out);
    print_note(out, totals->deleted, "frame", "discarded or deleted by luckyd");
    print_note(out, totals->absent, "frame",
               "no longer in the archive, with no record of deletion");
    print_note(out, totals->timed_by_file, "burst", "without a time of day, shown when stored");
    if (!isnan(totals->first_s))
        print_note(out, totals->untimed, "burst", "without a time of day, not plotted");
    fputs("</ul>\n", out);
}

static void print_best_burst(const lk_report *report, lk_report_row *row, bool with_date, FILE *out)
{
    lk_label caption;
    json_t *picture = lk_report_picture(report, row->burst, &caption);
    if (picture)
        fprintf(out, "<figure><img alt=\"%s\" src=\"data:image/png;base64,%s\">", caption.text,
                json_string_value(picture));
    else
        fputs("<figure><p class=absent>Its frames cannot be read</p>", out);
    fprintf(out, "<figcaption><b>%s</b>", lk_label_time(row->time_s, with_date).text);
    const lk_rows alone = {&row, 1};
    const char *symbol = seeing_symbol(report, alone);
    if (symbol)
        fprintf(out, " <span>%s %s</span>", symbol, lk_label_seeing(report, alone).text);
    fprintf(out, " <span>quality %s</span><p>", lk_label_number(row->burst->quality, 3, "").text);
    lk_html_print_text(out, row->object ? row->object : "");
    fputs("</p><p class=faint>", out);
    lk_html_print_text(out, row->burst->address.name);
    fprintf(out, "%s%s</p></figcaption></figure>\n", picture ? " · " : "",
            picture ? caption.text : "");
    json_decref(picture);
}

static void print_best_bursts(const lk_report *report, lk_rows channel, FILE *out)
{
    const lk_rows best = lk_report_best(report, channel, LK_BEST_BURSTS);
    if (best.count == 0)
        return;
    fputs("<div class=best><h3>Best bursts</h3>\n", out);
    for (size_t i = 0; i < best.count; i++)
        print_best_burst(report, best.at[i], lk_rows_span_days(channel), out);
    fputs("</div>\n", out);
}

static void print_channel(const lk_report *report, const lk_time_axis *axis, lk_rows channel,
                          FILE *out)
{
    const lk_totals totals = lk_totals_of(channel);
    fputs("<section class=channel><h2>", out);
    lk_html_print_text(out, channel.at[0]->burst->channel);
    fputs("</h2>\n", out);
    print_headlines(report, channel, &totals, out);
    print_notes(&totals, out);
    print_best_bursts(report, channel, out);
    fputs("<div class=plots>\n", out);
    lk_plots_print(report, axis, channel, out);
    fputs("</div><div class=tables>\n", out);
    lk_table_print_html(lk_table_of_targets(report, channel), "Targets", out);
    lk_table_print_html(lk_table_of_gaps(report, channel), "Gaps", out);
    fputs("</div></section>\n", out);
}

static void print_page(const lk_report *report, const lk_time_axis *axis, FILE *out)
{
    print_head(report, out);
    print_problems(report->bursts.problems, out);
    fputs("<section class=days>", out);
    lk_table_print_html(lk_table_of_days(report), NULL, out);
    fputs("</section>\n", out);
    for (lk_rows rest = report->sorted, channel; lk_rows_take_run(&rest, lk_by_channel, &channel);)
        print_channel(report, axis, channel, out);
    fputs("</html>", out);
}

char *lk_report_page(const lk_report *report, lk_error *error)
{
    lk_time_axis axis;
    char *page = NULL;
    size_t size;
    FILE *out = lk_time_axis_init(&axis, report, error) ? open_memstream(&page, &size) : NULL;
    bool ok = out != NULL;
    if (out) {
        print_page(report, &axis, out);
        ok = !ferror(out);
        ok &= fclose(out) == 0;
    }
    free(axis.days);
    if (ok)
        return page;
    free(page);
    lk_error_set(error, "out of memory");
    return NULL;
}
