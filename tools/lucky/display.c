#include "tools/lucky/display.h"

#include <inttypes.h>
#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

enum {
    PROGRESS_MS = 100, /* the shortest time between two updates of the progress line */
    BEST_SHOWN = 5,    /* the frames that a burst's line names */
    MAX_MARKS = 32,    /* in a sparkline, so that it fits a line; longer bursts are averaged */
    LEVELS = 8,        /* Unicode has blocks of eight heights */
};

static int64_t progress_shown_ns; /* 0 while there is no such line */

void lk_show_progress(const char *doing, int64_t done, int64_t total)
{
    const int64_t now_ns = lk_clock_ns();
    if (now_ns - progress_shown_ns < PROGRESS_MS * LK_NS_PER_MS || !isatty(STDERR_FILENO))
        return;
    progress_shown_ns = now_ns;
    fprintf(stderr, "\r\033[K%s: %" PRId64, doing, done);
    if (total > 0) {
        static const char full[] = "########################";
        const int width = (int)strlen(full);
        fprintf(stderr, " of %" PRId64 " (%d%%) [%-*.*s]", total, (int)(100 * done / total), width,
                (int)(width * done / total), full);
    }
    fflush(stderr);
}

void lk_hide_progress(void)
{
    if (progress_shown_ns) {
        fputs("\r\033[K", stderr);
        fflush(stderr);
    }
    progress_shown_ns = 0;
}

void lk_show_line(const char *text)
{
    lk_hide_progress();
    lk_print_text(stdout, text);
    putchar('\n');
    fflush(stdout);
}

void lk_show_json(const json_t *event)
{
    char *text = lk_json_dump(event);
    lk_hide_progress();
    puts(text ? text : "null");
    fflush(stdout);
    free(text);
}

void lk_show_alarm(const json_t *event)
{
    const char *channel = lk_json_string_at(event, "channel");
    char line[2048];
    snprintf(line, sizeof line, "ALARM %s%s%s: %s", channel, *channel ? " " : "",
             lk_json_string_at(event, "code"), lk_json_string_at(event, "reason"));
    lk_show_line(line);
}

/* A sparkline's marks by level. The last mark means no score. */
static const char *const blocks[LEVELS + 1] = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█", "·"};
static const char *const plain[LEVELS + 1] = {"_", ".", ":", "-", "=", "+", "*", "#", "?"};

static bool user_has_utf8(void)
{
    locale_t locale = newlocale(LC_CTYPE_MASK, "", (locale_t)0);
    const bool has = locale && strcmp(nl_langinfo_l(CODESET, locale), "UTF-8") == 0;
    if (locale)
        freelocale(locale);
    return has;
}

/* Returns NaN if no frame from `from` up to `to` has a score. */
static double mean_score(const lk_manifest_frame *frames, size_t from, size_t to)
{
    double sum = 0;
    int count = 0;
    for (size_t i = from; i < to; i++) {
        if (!isnan(frames[i].score)) {
            sum += frames[i].score;
            count++;
        }
    }
    return count ? sum / count : NAN;
}

/* Appends the scores in time order, scaled from the lowest to the highest. */
static void append_sparkline(char *text, size_t size, const lk_manifest *manifest)
{
    const size_t length = manifest->frame_count, count = LK_MIN(length, MAX_MARKS);
    double means[MAX_MARKS], low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < count; i++) {
        means[i] = mean_score(manifest->frames, i * length / count, (i + 1) * length / count);
        low = fmin(low, means[i]);
        high = fmax(high, means[i]);
    }
    const char *const *marks = user_has_utf8() ? blocks : plain;
    for (size_t i = 0; i < count; i++) {
        const double height = high > low ? (means[i] - low) / (high - low) : 0.5;
        const int level = isfinite(means[i]) ? (int)fmin(height * LEVELS, LEVELS - 1) : LEVELS;
        lk_append(text, size, "%s", marks[level]);
    }
}

static void append_best(char *line, size_t size, const lk_manifest *manifest)
{
    for (int rank = 1; rank <= BEST_SHOWN; rank++)
        for (int i = 0; i < manifest->frame_count; i++)
            if (manifest->frames[i].rank == rank)
                lk_append(line, size, "%s %d", rank == 1 ? "; sharpest" : "", i);
}

static void show_summary(const lk_manifest *manifest, const char *kind, bool with_sparkline)
{
    char line[2048];
    snprintf(line, sizeof line, "%s %s %s (%s, %s): ", manifest->repeat ? "already stored" : kind,
             manifest->channel, manifest->name, manifest->metric, manifest->backend);
    lk_manifest_append_summary(manifest, line, sizeof line);
    if (manifest->group_count == 0) /* each group has its own ranks */
        append_best(line, sizeof line, manifest);
    if (with_sparkline) {
        lk_append(line, sizeof line, "  ");
        append_sparkline(line, sizeof line, manifest);
    }
    lk_show_line(line);
}

void lk_show_stored(json_t *event, bool with_sparkline)
{
    lk_error error;
    lk_manifest *manifest = lk_manifest_parse(event, &error);
    if (manifest)
        show_summary(manifest, "stored", with_sparkline);
    else
        lk_log(LK_WARNING, "a `stored` event cannot be read: %s", error.text);
    lk_manifest_unref(manifest);
}

/* Prints a path as events give it, which is always valid UTF-8. Accepts NULL. */
static void print_path(const char *path)
{
    json_t *text = lk_json_text(path);
    if (json_is_string(text))
        lk_print_text(stdout, json_string_value(text));
    json_decref(text);
}

static void show_row(const lk_manifest_frame *frame, bool has_groups)
{
    printf("%7d ", frame->index);
    if (frame->group != LK_NO_GROUP)
        printf("%5d ", frame->group);
    else if (has_groups)
        printf("%5s ", "-");
    if (frame->rank)
        printf("%5d %14.7g  ", frame->rank, frame->score);
    else
        printf("%5s %14s  ", "-", "-");
    printf("%-9s", lk_verdict_names[frame->verdict]);
    print_path(frame->path ? frame->path : frame->source);
    if (frame->plane != LK_NO_PLANE)
        printf(", plane %" PRId64, frame->plane);
    if (frame->reason) {
        fputs("  (", stdout);
        lk_print_text(stdout, frame->reason);
        putchar(')');
    }
    putchar('\n');
}

void lk_show_burst(const lk_manifest *manifest, const char *kind, bool with_frames)
{
    const bool has_groups = manifest->group_count > 0;
    show_summary(manifest, kind, false);
    if (!with_frames)
        return;
    printf("%7s %s%5s %14s  %-9s%s\n", "index", has_groups ? "group " : "", "rank", "score",
           "verdict", "file");
    for (int i = 0; i < manifest->frame_count; i++)
        show_row(&manifest->frames[i], has_groups);
    fflush(stdout);
}

void lk_show_processed(const json_t *event)
{
    const size_t files = json_array_size(json_object_get(event, "paths")),
                 skipped = json_array_size(json_object_get(event, "skipped"));
    char line[2048];
    snprintf(line, sizeof line, "processed %s %s (%s, %s): %zu file%s",
             lk_json_string_at(event, "channel"), lk_json_string_at(event, "name"),
             lk_json_string_at(event, "stage"), lk_json_string_at(event, "backend"), files,
             files == 1 ? "" : "s");
    if (skipped > 0)
        lk_append(line, sizeof line, "; %zu skipped", skipped);
    lk_show_line(line);
}
