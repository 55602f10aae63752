#include "tools/lucky/display.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/protocol/event.h"
#include "daemon/util/clock.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"
#include "tools/lucky/sparkline.h"

enum { PROGRESS_MS = 100, BEST_SHOWN = 5 };

static int64_t progress_shown_ns; /* 0 while there is no such line */

void lk_show_progress(const char *doing, int64_t done, int64_t total)
{
    const int64_t now_ns = lk_clock_ns();
    if (now_ns - progress_shown_ns < PROGRESS_MS * LK_NS_PER_MS || !isatty(STDERR_FILENO))
        return;
    progress_shown_ns = now_ns;
    fprintf(stderr, "\r\033[K%s: %" PRId64, doing, done);
    if (total > 0)
        fprintf(stderr, " of %" PRId64 " (%d%%)", total, (int)(100 * done / total));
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

static void append_best(const json_t *frames, char *line, size_t size)
{
    for (int rank = 1; rank <= BEST_SHOWN; rank++)
        for (size_t i = 0; i < json_array_size(frames); i++)
            if (lk_json_integer_at(json_array_get(frames, i), "rank") == rank)
                lk_append(line, size, "%s %zu", rank == 1 ? "; sharpest" : "", i);
}

static void show_burst(const json_t *event, bool with_sparkline)
{
    char line[2048];
    snprintf(line, sizeof line, "%s %s %s (%s, %s): ",
             json_object_get(event, "repeat") ? "already stored"
                                              : lk_json_string_at(event, "event"),
             lk_json_string_at(event, "channel"), lk_json_string_at(event, "name"),
             lk_json_string_at(event, "metric"), lk_json_string_at(event, "backend"));
    lk_event_append_counts(event, line, sizeof line);
    if (!json_object_get(event, "groups")) /* each of which has its own sharpest */
        append_best(json_object_get(event, "frames"), line, sizeof line);
    if (with_sparkline) {
        lk_append(line, sizeof line, "  ");
        lk_append_sparkline(line, sizeof line, json_object_get(event, "frames"));
    }
    lk_show_line(line);
}

void lk_show_summary(const json_t *event)
{
    show_burst(event, false);
}

void lk_show_scores(const json_t *event)
{
    show_burst(event, true);
}

static void show_row(const json_t *frame, bool has_groups)
{
    const int rank = (int)lk_json_integer_at(frame, "rank");
    const char *path = lk_json_string_at(frame, "path"),
               *reason = lk_json_string_at(frame, "reason");
    printf("%7d ", (int)lk_json_integer_at(frame, "index"));
    if (lk_entry_group(frame) != LK_NO_GROUP)
        printf("%5d ", lk_entry_group(frame));
    else if (has_groups)
        printf("%5s ", "-");
    if (rank)
        printf("%5d %14.7g  ", rank, json_number_value(json_object_get(frame, "score")));
    else
        printf("%5s %14s  ", "-", "-");
    printf("%-9s", lk_json_string_at(frame, "verdict"));
    lk_print_text(stdout, *path ? path : lk_json_string_at(frame, "source"));
    if (json_object_get(frame, "plane"))
        printf(", plane %d", (int)lk_json_integer_at(frame, "plane"));
    if (*reason)
        printf("  (%s)", reason);
    putchar('\n');
}

void lk_show_table(const json_t *event)
{
    const json_t *frames = json_object_get(event, "frames");
    lk_show_summary(event);
    const bool has_groups = json_object_get(event, "groups") != NULL;
    printf("%7s %s%5s %14s  %-9s%s\n", "index", has_groups ? "group " : "", "rank", "score",
           "verdict", "file");
    for (size_t i = 0; i < json_array_size(frames); i++)
        show_row(json_array_get(frames, i), has_groups);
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
