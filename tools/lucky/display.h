/*
 * Prints the results of `lucky` on standard output, and its progress on standard error. Text from
 * files and daemons has its control characters escaped. Only the main thread uses this.
 */
#pragma once

#include "daemon/archive/manifest.h"

/* Rewrites a progress bar, if standard error is a terminal. A `total` of 0 means unknown. */
void lk_show_progress(const char *doing, int64_t done, int64_t total);
void lk_hide_progress(void);

/* Prints any text as one line. */
void lk_show_line(const char *text);

/* Prints an event as one line of JSON. */
void lk_show_json(const json_t *event);

/* Prints an `alarm` event as one line. */
void lk_show_alarm(const json_t *event);

/* Prints a `stored` event as one line, with its best frames, or warns that it cannot be read. */
void lk_show_stored(json_t *event, bool with_sparkline);

/*
 * Prints a line about a burst, and with `with_frames` a table of its frames. `kind` is "ranked" or
 * "stored".
 */
void lk_show_burst(const lk_manifest *manifest, const char *kind, bool with_frames);

/* Prints a `processed` event as one line. */
void lk_show_processed(const json_t *event);
