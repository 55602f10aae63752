/* What `lucky` shows: results on standard output, progress on standard error. */
#pragma once

#include <jansson.h>
#include <stdint.h>

/* One line that is rewritten as the work goes on, if standard error is a terminal. */
void lk_show_progress(const char *doing, int64_t done, int64_t total);
void lk_hide_progress(void);

/* Any text as one line. */
void lk_show_line(const char *text);

/* An event as one line of JSON. */
void lk_show_json(const json_t *event);

/* An `alarm` event as one line. */
void lk_show_alarm(const json_t *event);

/* A `ranked` or `stored` event as one line: its counts, and its best frames. */
void lk_show_summary(const json_t *event);

/* The same with a sparkline of its scores. */
void lk_show_scores(const json_t *event);

/* The same as a table of every frame. */
void lk_show_table(const json_t *event);

/* A `processed` event as one line. */
void lk_show_processed(const json_t *event);
