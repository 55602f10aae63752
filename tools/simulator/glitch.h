/*
 * Models broken frames: blank, saturated, torn, frozen, dim or off target, each in several forms
 * and strengths. Any thread may call these functions.
 */
#pragma once

#include "tools/simulator/scene.h"

/* One frame's glitch. Each kind sets some of these effects, and the others change nothing. */
typedef struct lk_glitch {
    lk_glitch_kind kind;
    bool zeros;               /* the frame is read out as zeros */
    double transmission;      /* replaces the cloud's transmission, unless it is negative */
    double stray_light;       /* as a multiple of the light that saturates a pixel */
    lk_offset pointing_error; /* in cells */

    /*
     * A straight shadow. With d = `shadow_normal` . (row, column) - `shadow_edge`, it lets all
     * light through where d >= 1, and none where d <= 0.
     */
    lk_offset shadow_normal;
    double shadow_edge;

    /* A torn band of rows is displaced by `band_cells`, or rolled right by `band_roll_pixels`. */
    int band_row, band_rows;
    lk_offset band_cells;
    int band_roll_pixels;
} lk_glitch;

/*
 * Chooses the glitch of frame `number`, which counts over all bursts. A frame can be frozen only if
 * the one before it is valid and in the same burst.
 */
lk_glitch lk_glitch_draw(const lk_conditions *conditions, const lk_scene *scene, int64_t number,
                         bool previous_is_valid);

/* Returns how far the glitch displaces the view in `row`, in cells. */
lk_offset lk_glitch_row_offset(const lk_glitch *self, int row);

/* Applies the glitch's shadow, if it has one, to the `count` values of a row's `light`. */
void lk_glitch_apply_shadow(const lk_glitch *self, int row, float *light, int count);

/* Corrupts the `pixels` of a row after readout. `scratch` must have space for one row. */
void lk_glitch_corrupt_row(const lk_glitch *self, lk_format format, int row, void *pixels,
                           void *scratch);
