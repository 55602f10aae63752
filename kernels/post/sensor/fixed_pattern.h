/*
 * Learns a sensor's fixed pattern: dust, mottle, fringes, and rows or columns that read high or
 * low. The pattern stays in place while the scene moves, which separates the two in a sample of a
 * burst's frames. planes.h says how failures are reported.
 */
#pragma once

#include "kernels/post/sensor/planes.h"

/* Its members are private. */
typedef struct lk_fixed_pattern {
    const lk_sensor_colour *colour;
    float still_share; /* With this sample's motion, this share of the scene may look fixed. */
    lk_pattern_model model;
} lk_fixed_pattern;

/* Returns whether `count` frames with these shifts are enough, and move enough, for a pattern. */
bool lk_fixed_pattern_can_show(lk_shape shape, const lk_shift *shifts, int count);

/*
 * `shifts` are those of the sample's frames in order of time, in the colour's pixels. They are at
 * most LK_MAX_MOVES, and must pass lk_fixed_pattern_can_show.
 */
void lk_fixed_pattern_begin(lk_fixed_pattern *self, const lk_sensor_colour *colour,
                            const lk_shift *shifts, int count);

/* Adds the frame whose shift is `shifts[number]`. A frame that cannot be read may be left out. */
void lk_fixed_pattern_sample(lk_fixed_pattern *self, int number, const void *pixels,
                             lk_brightness brightness);

/*
 * Ends the sample, and returns whether there is a pattern. If so, the colour's maps now divide it
 * out where it was seen in light, and subtract it where it was seen on dark sky. `black` is the
 * pixel value without light, or NaN if the frames are not counts of light.
 */
bool lk_fixed_pattern_find(const lk_fixed_pattern *self, float black);
