#include "tools/lucky/commands/report/plots.h"

#include <stdlib.h>

#include "daemon/util/text.h"
#include "tools/lucky/commands/report/summaries.h"

enum {
    /* A plot's own coordinates. Of the dots that fall in one cell, only the first is drawn. */
    WIDTH = 2000,
    HEIGHT = 200,
    CELL = 4,
    MAX_TIME_TICKS = 12,
    MAX_DAY_TICKS = 8,
    LEVEL_STEPS = 4, /* at most about this many between a plot's bottom and its top */
    /* A point of the trend line is the median of at least this many bursts, or of this share. */
    MIN_TREND_BURSTS = 7,
    MAX_TREND_POINTS = 150,
    /* With more bursts than these, the dots get smaller. */
    MANY_DOTS = 150,
    DENSE_DOTS = 3000,
};

static const struct {
    double margin_share, min_margin_s; /* of a day's time span is left free at either end */
    double headroom_share;             /* of the highest value is left free above it */
} spacing = {.margin_share = 0.01, .min_margin_s = 1, .headroom_share = 0.08};

/* The time axis */

static int by_day(const void *left, const void *right)
{
    return strcmp(lk_row_at(left)->burst->address.day, lk_row_at(right)->burst->address.day);
}

bool lk_time_axis_init(lk_time_axis *self, const lk_report *report, lk_error *error)
{
    *self =
        (lk_time_axis){lk_alloc_zeroed((report->sorted.count + 1) * sizeof *self->days, error), 0};
    if (!self->days)
        return false;
    for (lk_rows rest = lk_report_sort(report, report->sorted, by_day), day;
         lk_rows_take_run(&rest, by_day, &day);) {
        const lk_totals totals = lk_totals_of(day);
        const double margin_s =
            fmax(spacing.margin_share * (totals.last_s - totals.first_s), spacing.min_margin_s);
        if (!isnan(totals.first_s))
            self->days[self->count++] = (lk_axis_day){
                day.at[0]->burst->address.day, totals.first_s - margin_s, totals.last_s + margin_s};
    }
    return true;
}

static int compare_day(const void *name, const void *day)
{
    return strcmp(name, ((const lk_axis_day *)day)->name);
}

/* One channel's plots. */
typedef struct canvas {
    const lk_report *report;
    const lk_time_axis *axis; /* NULL if no burst has a time, so that they are drawn in order */
    lk_rows rows;
    FILE *out;
} canvas;

/* Returns the place of a moment `before_s` before burst `i`, from 0 to 1; or NaN if it has none. */
static double place_before(const canvas *self, size_t i, double before_s)
{
    const lk_time_axis *axis = self->axis;
    if (!axis)
        return ((double)i + 0.5) / (double)self->rows.count;
    const lk_report_row *row = self->rows.at[i];
    const lk_axis_day *day =
        bsearch(row->burst->address.day, axis->days, axis->count, sizeof *day, compare_day);
    if (!day)
        return NAN;
    const double within = (row->time_s - before_s - day->first_s) / (day->last_s - day->first_s);
    return ((double)(day - axis->days) + within) / (double)axis->count;
}

static double place_of(const canvas *self, size_t i)
{
    return place_before(self, i, 0);
}

/* Prints a tick of the time axis: with `is_label` its text, and otherwise its line in a plot. */
static void print_tick(const canvas *self, bool is_label, double place, const char *text)
{
    if (is_label)
        fprintf(self->out, "<span style=\"left:%.2f%%\">%s</span>", 100 * place, text);
    else
        fprintf(self->out, "M%.0f 0V%d", WIDTH * place, HEIGHT);
}

static void print_time_ticks(const canvas *self, bool are_labels)
{
    static const int steps_s[] = {1, 2, 5, 10, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600};
    const lk_axis_day *day = self->axis->days;
    const double span_s = day->last_s - day->first_s;
    int choice = 0;
    while (choice < LK_LENGTH(steps_s) - 1 && span_s > steps_s[choice] * MAX_TIME_TICKS)
        choice++;
    const double step_s = steps_s[choice], first_s = ceil(day->first_s / step_s) * step_s;
    for (int i = 0; i <= MAX_TIME_TICKS && first_s + i * step_s < day->last_s; i++) {
        lk_label label = lk_label_time(first_s + i * step_s, false);
        if (step_s >= 60)
            label.text[strlen("02:15")] = '\0';
        print_tick(self, are_labels, (first_s + i * step_s - day->first_s) / span_s, label.text);
    }
}

/* A day's line is at its start, and its label in its middle. */
static void print_ticks(const canvas *self, bool are_labels)
{
    const lk_time_axis *axis = self->axis;
    if (!axis && are_labels)
        print_tick(self, true, 0.5, "bursts in order");
    else if (axis && axis->count == 1)
        print_time_ticks(self, are_labels);
    else
        for (size_t i = 0; axis && i < axis->count; i += LK_CEIL_DIV(axis->count, MAX_DAY_TICKS))
            print_tick(self, are_labels, ((double)i + (are_labels ? 0.5 : 0)) / (double)axis->count,
                       lk_label_day(axis->days[i].name).text);
}

/* What every plot has behind its data */

static void print_gaps(const canvas *self)
{
    fputs("<path class=gaps d=\"", self->out);
    for (size_t i = 0; i < self->rows.count; i++) {
        const double gap_s = self->rows.at[i]->gap_s;
        if (gap_s == 0)
            continue;
        const double from = WIDTH * place_before(self, i, gap_s), to = WIDTH * place_of(self, i);
        if (to - from >= 1)
            fprintf(self->out, "M%.0f 0H%.0fV%dH%.0fZ", from, to, HEIGHT, from);
    }
    fputs("\"/>", self->out);
}

static void begin_svg(const canvas *self, const char *title)
{
    fprintf(self->out,
            "<svg viewBox=\"0 0 %d %d\" preserveAspectRatio=none role=img aria-label=\"%s\">",
            WIDTH, HEIGHT, title);
    print_gaps(self);
    fputs("<path class=grid d=\"", self->out);
    print_ticks(self, false);
    fputs("\"/>", self->out);
}

static void print_time_labels(const canvas *self)
{
    fputs("<div class=times>", self->out);
    print_ticks(self, true);
    fputs("</div>\n", self->out);
}

/* The strip of bursts */

static void print_marks(const canvas *self, lk_kind kind)
{
    long drawn = -1;
    fprintf(self->out, "<path class=\"marks %s\" d=\"", lk_kind_names[kind]);
    for (size_t i = 0; i < self->rows.count; i++) {
        const double x = WIDTH * place_of(self, i);
        if (self->rows.at[i]->burst->kind == kind && !isnan(x) && lround(x) != drawn)
            fprintf(self->out, "M%ld 0V%d", drawn = lround(x), HEIGHT);
    }
    fputs("\"/>", self->out);
}

static void print_strip(const canvas *self, const lk_totals *totals)
{
    fputs("<figure class=strip><figcaption><h3>Bursts</h3>", self->out);
    for (lk_kind kind = 0; kind < LK_KINDS; kind++)
        if (totals->bursts[kind])
            fprintf(self->out, "<span class=\"key %s\">%s %s</span>", lk_kind_names[kind],
                    lk_label_count(totals->bursts[kind]).text, lk_kind_names[kind]);
    if (totals->gaps)
        fprintf(self->out, "<span class=\"key gap\">%s</span>",
                lk_label_counted(totals->gaps, "gap").text);
    fputs("</figcaption><div class=plot>", self->out);
    begin_svg(self, "Bursts");
    for (lk_kind kind = 0; kind < LK_KINDS; kind++)
        print_marks(self, kind);
    fputs("</svg></div>", self->out);
    print_time_labels(self);
    fputs("</figure>\n", self->out);
}

/* The plot of a figure */

typedef struct plot {
    lk_figure figure;
    const char *class_name, *title, *explanation;
    bool has_trend;
    bool is_fault; /* Zeros are not drawn, and without other values there is no plot. */
} plot;

/* The vertical axis of a plot. */
typedef struct scale {
    double step;  /* between its labelled levels */
    int lowest;   /* its bottom, in steps from 0 */
    double top;   /* likewise */
    size_t count; /* of the bursts that have a value */
} scale;

/* Returns NaN if burst `i` has no dot. */
static double value_of(const canvas *self, const plot *what, size_t i)
{
    const double value = lk_row_figure(self->rows.at[i], what->figure);
    return isnan(place_of(self, i)) || (what->is_fault && value == 0) ? NAN : value;
}

static scale scale_of(const canvas *self, const plot *what)
{
    static const double factors[] = {1, 2, 2.5, 5, 10};
    double low = 0, high = 0;
    size_t count = 0;
    for (size_t i = 0; i < self->rows.count; i++) {
        const double value = value_of(self, what, i);
        low = fmin(low, value);
        high = fmax(high, value);
        count += !isnan(value);
    }
    const double needed = high / LEVEL_STEPS - low / LEVEL_STEPS,
                 least = isnormal(needed) ? needed : 1;
    const double power = pow(10, floor(log10(least)));
    int choice = 0;
    while (choice < LK_LENGTH(factors) - 1 && factors[choice] * power < least)
        choice++;
    const double step = factors[choice] * power;
    return (scale){step, (int)floor(low / step),
                   fmax(high / step * (1 + spacing.headroom_share), 1), count};
}

/* `steps` is a value divided by the scale's `step`. */
static double y_of(scale levels, double steps)
{
    return HEIGHT * (levels.top - steps) / (levels.top - levels.lowest);
}

static void print_dots(const canvas *self, const plot *what, scale levels)
{
    bool is_drawn[WIDTH / CELL + 1][HEIGHT / CELL + 1] = {0};
    const size_t count = levels.count;
    fprintf(self->out, "<path class=\"dots %s\" d=\"",
            count > DENSE_DOTS  ? "dense"
            : count > MANY_DOTS ? "many"
                                : "few");
    for (size_t i = 0; i < self->rows.count; i++) {
        const double value = value_of(self, what, i);
        if (isnan(value))
            continue;
        const long x = lround(WIDTH * place_of(self, i)),
                   y = lround(y_of(levels, value / levels.step));
        if (!is_drawn[x / CELL][y / CELL])
            fprintf(self->out, "M%ld %ldh0", x, y);
        is_drawn[x / CELL][y / CELL] = true;
    }
    fputs("\"/>", self->out);
}

static bool breaks_trend(const canvas *self, size_t i)
{
    return i == 0 || self->rows.at[i]->gap_s > 0 ||
           lk_by_channel_and_day(self->rows.at + i - 1, self->rows.at + i) != 0;
}

/* Joins the medians of successive runs of bursts. No line crosses a gap or a night. */
static void print_trend(const canvas *self, const plot *what, scale levels)
{
    const size_t length = LK_MAX(levels.count / MAX_TREND_POINTS, MIN_TREND_BURSTS);
    size_t first = 0, count = 0;
    double places = 0;
    char command = 'M';
    fputs("<path class=trend d=\"", self->out);
    for (size_t i = 0; i < self->rows.count; i++) {
        if (breaks_trend(self, i)) {
            command = 'M';
            count = 0;
        }
        if (isnan(value_of(self, what, i)))
            continue;
        first = count ? first : i;
        places = (count ? places : 0) + place_of(self, i);
        if (++count < length)
            continue;
        const lk_rows run = {self->rows.at + first, i + 1 - first};
        fprintf(self->out, "%c%.0f %.1f", command, WIDTH * places / (double)count,
                y_of(levels, lk_report_median(self->report, run, what->figure) / levels.step));
        command = 'L';
        count = 0;
    }
    fputs("\"/>", self->out);
}

/* Returns false, and prints nothing, if no burst has the figure. */
static bool print_plot(const canvas *self, const plot *what)
{
    const scale levels = scale_of(self, what);
    if (levels.count == 0)
        return false;
    fprintf(self->out,
            "<figure class=%s><figcaption><h3>%s</h3><span>%s</span></figcaption><div class=plot>",
            what->class_name, what->title, what->explanation);
    for (int level = levels.lowest; level <= levels.top; level++)
        fprintf(self->out, "<span class=level style=\"top:%.1f%%\">%s</span>",
                100 * y_of(levels, level) / HEIGHT,
                lk_label_number(level * levels.step, 4, "").text);
    begin_svg(self, what->title);
    fputs("<path class=grid d=\"", self->out);
    for (int level = levels.lowest; level <= levels.top; level++)
        fprintf(self->out, "M0 %.0fH%d", y_of(levels, level), WIDTH);
    fputs("\"/>", self->out);
    print_dots(self, what, levels);
    if (what->has_trend)
        print_trend(self, what, levels);
    fputs("</svg></div>", self->out);
    print_time_labels(self);
    fputs("</figure>\n", self->out);
    return true;
}

void lk_plots_print(const lk_report *report, const lk_time_axis *axis, lk_rows channel, FILE *out)
{
    static const plot r0 = {LK_FIGURE_R0, "seeing", "Seeing",
                            "r₀ in cm at 500 nm; higher is better", .has_trend = true};
    static const plot blur = {LK_FIGURE_LAMBDA_OVER_R0, "seeing", "Seeing",
                              "λ / r₀ in pixels; lower is better", .has_trend = true};
    static const plot others[] = {
        {LK_FIGURE_QUALITY, "quality", "Quality",
         "the share of power that the frames have in common", .has_trend = true},
        {LK_FIGURE_LIGHT, "light", "Light level", "the mean pixel value", .has_trend = false},
        {LK_FIGURE_MOTION, "motion", "Image motion", "pixels rms", .has_trend = true},
        {LK_FIGURE_UNUSABLE, "unusable", "Invalid or missing frames", "% of the burst",
         .is_fault = true},
        {LK_FIGURE_SATURATED, "saturated", "Saturation", "% of the pixels", .is_fault = true},
    };
    const lk_totals totals = lk_totals_of(channel);
    const canvas self = {report, isnan(totals.first_s) ? NULL : axis, channel, out};
    print_strip(&self, &totals);
    if (!print_plot(&self, &r0))
        print_plot(&self, &blur);
    for (int i = 0; i < LK_LENGTH(others); i++)
        print_plot(&self, &others[i]);
}
