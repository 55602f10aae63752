#include "tools/lucky/commands/report/summaries.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/pipeline/statistics.h"

/* The most rows in these tables. CSV and JSON have everything. */
enum { MAX_TARGETS = 30, MAX_GAPS = 8 };

bool lk_rows_span_days(lk_rows channel)
{
    return lk_by_channel_and_day(channel.at, channel.at + channel.count - 1) != 0;
}

lk_label lk_label_seeing(const lk_report *report, lk_rows rows)
{
    const double r0_cm = lk_report_median(report, rows, LK_FIGURE_R0);
    const double blur_px = lk_report_median(report, rows, LK_FIGURE_LAMBDA_OVER_R0);
    return !isnan(r0_cm)     ? lk_label_of("%.1f cm", r0_cm)
           : !isnan(blur_px) ? lk_label_of("%.1f px", blur_px)
                             : lk_label_of("-");
}

static void add_seeing_and_quality(lk_table *table, const lk_report *report, lk_rows rows)
{
    const double quality = lk_report_median(report, rows, LK_FIGURE_QUALITY);
    lk_table_add(table, lk_label_seeing(report, rows));
    lk_table_add(table, isnan(quality) ? lk_label_of("-") : lk_label_of("%.3f", quality));
}

/* Days */

static void add_day(lk_table *table, const lk_report *report, lk_rows rows, bool is_total)
{
    static const lk_verdict verdicts[] = {LK_GOOD, LK_BAD, LK_INVALID, LK_MISSING, LK_UNRANKED};
    const lk_totals totals = lk_totals_of(rows);
    const lk_stored_burst *first = rows.at[0]->burst;
    lk_table_add_text(table, is_total ? "total" : first->channel);
    lk_table_add_text(table, is_total ? "" : first->address.day);
    lk_table_add_text(table, is_total ? "" : lk_label_time(totals.first_s, false).text);
    lk_table_add_text(table, is_total ? "" : lk_label_time(totals.last_s, false).text);
    lk_table_add(table, lk_label_count((int64_t)rows.count));
    lk_table_add(table, lk_label_count(totals.bursts[LK_DARK]));
    lk_table_add(table, lk_label_count(totals.bursts[LK_FLAT]));
    for (int i = 0; i < LK_LENGTH(verdicts); i++)
        lk_table_add(table, lk_label_count(totals.frames[verdicts[i]]));
    /* Different cameras have no common median. */
    add_seeing_and_quality(table, report, is_total ? (lk_rows){0} : rows);
    lk_table_add(table, lk_label_count(totals.gaps));
    lk_table_add(table, lk_label_size(lk_disk_use_total(totals.disk)));
}

lk_table lk_table_of_days(const lk_report *report)
{
    static const lk_column columns[] = {{"channel", LK_LEFT},
                                        {"day", LK_LEFT},
                                        {"from", LK_LEFT},
                                        {"to", LK_LEFT},
                                        {"bursts", LK_RIGHT},
                                        {"darks", LK_RIGHT},
                                        {"flats", LK_RIGHT},
                                        {"good", LK_RIGHT},
                                        {"bad", LK_RIGHT},
                                        {"invalid", LK_RIGHT},
                                        {"missing", LK_RIGHT},
                                        {"unranked", LK_RIGHT},
                                        {"seeing", LK_RIGHT},
                                        {"quality", LK_RIGHT},
                                        {"gaps", LK_RIGHT},
                                        {"disk", LK_RIGHT},
                                        {0}};
    lk_table table = lk_table_new(columns);
    int count = 0;
    for (lk_rows rest = report->sorted, day; lk_rows_take_run(&rest, lk_by_channel_and_day, &day);
         count++)
        add_day(&table, report, day, false);
    if (count > 1)
        add_day(&table, report, report->sorted, true);
    return table;
}

/* Targets: the bursts of one kind, object and wavelength */

static double wavelength_of(const lk_report_row *row)
{
    const lk_observation *observation = &row->observation;
    return isnan(observation->wavelength_nm) ? observation->wavelnth : observation->wavelength_nm;
}

static int by_target(const void *left, const void *right)
{
    const lk_report_row *a = lk_row_at(left), *b = lk_row_at(right);
    int order = (int)a->burst->kind - (int)b->burst->kind;
    order = order ? order : strcmp(a->object ? a->object : "", b->object ? b->object : "");
    return order ? order : lk_compare_numbers(wavelength_of(a), wavelength_of(b));
}

static lk_label exposures_of(lk_rows rows)
{
    double shortest_s = NAN, longest_s = NAN;
    for (size_t i = 0; i < rows.count; i++) {
        shortest_s = fmin(shortest_s, rows.at[i]->observation.exposure_s);
        longest_s = fmax(longest_s, rows.at[i]->observation.exposure_s);
    }
    const bool in_ms = longest_s < 1;
    const double scale = in_ms ? 1e3 : 1;
    const lk_label longest = lk_label_number(scale * longest_s, 4, in_ms ? "ms" : "s");
    return shortest_s < longest_s
               ? lk_label_of("%s-%s", lk_label_number(scale * shortest_s, 4, "").text, longest.text)
               : longest;
}

static void add_target(lk_table *table, const lk_report *report, lk_rows rows, bool with_dates)
{
    const lk_totals totals = lk_totals_of(rows);
    const lk_report_row *first = rows.at[0];
    const char *kind = lk_kind_names[first->burst->kind];
    lk_table_add(table, lk_label_time(totals.first_s, with_dates));
    lk_table_add(table, lk_label_time(totals.last_s, with_dates));
    lk_table_add_text(table, kind ? kind : "-");
    lk_table_add(table, lk_label_count((int64_t)rows.count));
    lk_table_add(table, lk_label_number(wavelength_of(first), 7,
                                        isnan(first->observation.wavelength_nm) ? "" : "nm"));
    lk_table_add(table, exposures_of(rows));
    add_seeing_and_quality(table, report, rows);
    lk_table_add_text(table, first->object ? first->object : "-");
}

typedef struct target {
    lk_rows rows;
    double first_s; /* infinite if unknown */
} target;

/* Puts `next` in its place among the `count` earliest so far. The array has room for it. */
static void insert_by_time(target *earliest, size_t count, target next)
{
    for (; count > 0 && next.first_s < earliest[count - 1].first_s; count--)
        earliest[count] = earliest[count - 1];
    earliest[count] = next;
}

lk_table lk_table_of_targets(const lk_report *report, lk_rows channel)
{
    static const lk_column columns[] = {{"from", LK_LEFT},        {"to", LK_LEFT},
                                        {"kind", LK_LEFT},        {"bursts", LK_RIGHT},
                                        {"wavelength", LK_RIGHT}, {"exposure", LK_RIGHT},
                                        {"seeing", LK_RIGHT},     {"quality", LK_RIGHT},
                                        {"object", LK_LEFT},      {0}};
    target earliest[MAX_TARGETS + 1];
    size_t count = 0;
    for (lk_rows rest = lk_report_sort(report, channel, by_target), rows;
         lk_rows_take_run(&rest, by_target, &rows); count++)
        insert_by_time(earliest, LK_MIN(count, MAX_TARGETS),
                       (target){rows, fmin(lk_totals_of(rows).first_s, HUGE_VAL)});

    lk_table table = lk_table_new(columns);
    for (size_t i = 0; i < LK_MIN(count, MAX_TARGETS); i++)
        add_target(&table, report, earliest[i].rows, lk_rows_span_days(channel));
    if (count > MAX_TARGETS)
        table.note = lk_label_of(
            "and %s", lk_label_counted((int64_t)count - MAX_TARGETS, "later target").text);
    return table;
}

/* The best bursts */

lk_table lk_table_of_best(const lk_report *report, lk_rows channel)
{
    static const lk_column columns[] = {
        {"time", LK_LEFT},   {"seeing", LK_RIGHT}, {"quality", LK_RIGHT},
        {"light", LK_RIGHT}, {"motion", LK_RIGHT}, {"good", LK_RIGHT},
        {"name", LK_LEFT},   {"object", LK_LEFT},  {0}};
    lk_table table = lk_table_new(columns);
    const lk_rows best = lk_report_best(report, channel, LK_BEST_BURSTS);
    for (size_t i = 0; i < best.count; i++) {
        const lk_report_row *row = best.at[i];
        lk_table_add(&table, lk_label_time(row->time_s, lk_rows_span_days(channel)));
        add_seeing_and_quality(&table, report, (lk_rows){best.at + i, 1});
        lk_table_add(&table, lk_label_number(row->observation.light_level, 4, ""));
        lk_table_add(&table, lk_label_number(row->observation.image_motion_px, 2, "px"));
        lk_table_add(&table, lk_label_count(row->burst->counts.of[LK_GOOD]));
        lk_table_add_text(&table, row->burst->address.name);
        lk_table_add_text(&table, row->object ? row->object : "-");
    }
    return table;
}

/* Gaps */

static int earliest_first(const void *left, const void *right)
{
    return lk_compare_numbers(lk_row_at(left)->time_s, lk_row_at(right)->time_s);
}

static int longest_gap_first(const void *left, const void *right)
{
    const int order = lk_compare_numbers(lk_row_at(right)->gap_s, lk_row_at(left)->gap_s);
    return order ? order : earliest_first(left, right);
}

lk_table lk_table_of_gaps(const lk_report *report, lk_rows channel)
{
    static const lk_column columns[] = {
        {"from", LK_LEFT}, {"to", LK_LEFT}, {"length", LK_RIGHT}, {0}};
    const int64_t count = lk_totals_of(channel).gaps;
    const lk_rows longest = {lk_report_sort(report, channel, longest_gap_first).at,
                             LK_MIN(count, MAX_GAPS)};
    qsort(longest.at, longest.count, sizeof(lk_report_row *), earliest_first);

    lk_table table = lk_table_new(columns);
    for (size_t i = 0; i < longest.count; i++) {
        const lk_report_row *row = longest.at[i];
        lk_table_add(&table, lk_label_time(row->time_s - row->gap_s, lk_rows_span_days(channel)));
        lk_table_add(&table, lk_label_time(row->time_s, lk_rows_span_days(channel)));
        lk_table_add(&table, lk_label_duration(row->gap_s));
    }
    if (count > MAX_GAPS)
        table.note = lk_label_of("and %s", lk_label_counted(count - MAX_GAPS, "shorter gap").text);
    return table;
}

void lk_report_print_tables(const lk_report *report)
{
    lk_table_print(lk_table_of_days(report), NULL, stdout);
    for (lk_rows rest = report->sorted, rows; lk_rows_take_run(&rest, lk_by_channel, &rows);) {
        const char *name = rows.at[0]->burst->channel;
        lk_table_print(lk_table_of_targets(report, rows), lk_label_of("%s: targets", name).text,
                       stdout);
        lk_table_print(lk_table_of_best(report, rows), lk_label_of("%s: best bursts", name).text,
                       stdout);
        lk_table_print(lk_table_of_gaps(report, rows), lk_label_of("%s: gaps", name).text, stdout);
    }
}
