/*
 * The screening rules, each of which has its own source file in this folder. `lk_screen` runs them
 * on the thread that ranks the burst. A rule may share a loop among the summaries' `thread_pool`.
 *
 * Each `lk_mark_*` function compares the frames in `summaries`, of which there must be at least
 * two, and sets `reason` in those that break its rule. Users see that text.
 */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

#define LK_OFF_TARGET "off target"

/*
 * Marks as "frozen" each frame that is a copy of an earlier one, except for a few pixels such as a
 * counter or a time stamp.
 */
void lk_mark_frozen(lk_frame_summaries *summaries);

/*
 * Marks each frame that has lost most of the light of the burst's clear frames: as "blank" if it
 * holds only noise, and otherwise as "dim".
 */
void lk_mark_dim(lk_frame_summaries *summaries);

/*
 * Marks as "saturated" each frame whose lit field is clipped at any level above the burst's median
 * light. This finds the saturation levels that `lk_is_saturated` cannot know.
 */
void lk_mark_clipped(lk_frame_summaries *summaries);

/*
 * Marks as `LK_OFF_TARGET` each frame in which much of the field is dark, or shows another scene
 * than most frames do.
 */
void lk_mark_off_target(lk_frame_summaries *summaries);

/* Marks as "torn" each frame with a sharp step between two rows, where the others have none. */
void lk_mark_tears(lk_frame_summaries *summaries);

/*
 * Marks as "torn" each frame in which a band of rows matches the other frames only after it is
 * moved. This works in light that is too faint for `lk_mark_tears`.
 */
void lk_mark_faint_tears(lk_frame_summaries *summaries);

/* What is known about the raw value at which the camera saturates. */
typedef struct lk_saturation {
    double level;       /* The `saturation` setting, or else the pixel type's largest value. */
    bool is_configured; /* `level` comes from the setting. */
    float brightest;    /* The caller raises it to every frame's `lk_median_level`. */
} lk_saturation;

/* `setting` is the `saturation` setting, or 0 if there is none. */
lk_saturation lk_saturation_of(lk_pixel_type type, double setting);

/* Returns whether `level` is where a converter of 10 to 16 bits stops. */
bool lk_is_full_scale(float level);

/* Returns a frame's median level, or -infinity if it has none. */
float lk_median_level(const lk_frame_stats *stats, lk_grid grid);

/*
 * Returns whether nine tenths of a frame are at the saturation `level`. Without a setting, a frame
 * that is clipped at the full scale of a converter of 10 to 16 bits counts too.
 */
bool lk_is_saturated(const lk_frame_stats *stats, const lk_saturation *saturation);
