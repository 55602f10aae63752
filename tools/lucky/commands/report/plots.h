/*
 * Draws a channel's bursts against time, in HTML and SVG that stretch to the page's width. The size
 * of a plot is bounded, however many bursts there are.
 */
#pragma once

#include <stdio.h>

#include "tools/lucky/commands/report/rows.h"

/* The part of the time axis that one day has: from its first burst to its last, of any channel. */
typedef struct lk_axis_day {
    const char *name;
    double first_s, last_s;
} lk_axis_day;

/* The days that have a burst with a time lie side by side, all equally wide. */
typedef struct lk_time_axis {
    lk_axis_day *days; /* in order; the caller frees it */
    size_t count;
} lk_time_axis;

bool lk_time_axis_init(lk_time_axis *self, const lk_report *report, lk_error *error);

/* Prints a strip of the channel's bursts by kind, and a plot of each figure that it has. */
void lk_plots_print(const lk_report *report, const lk_time_axis *axis, lk_rows channel, FILE *out);
