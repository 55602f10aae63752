/* What can go wrong with a frame, each in several ways and strengths. */
#pragma once

#include "tools/simulator/scene.h"

/* Every kind is some of these effects; the rest are left so that they change nothing. */
typedef struct lk_glitch {
    lk_glitch_kind kind;
    bool zeros;           /* nothing was read out */
    double transmission;  /* in place of the cloud's; negative to leave that */
    double flood;         /* stray light, as a multiple of what saturates */
    lk_offset mispointed; /* in cells */

    /* A straight shadow: the light is 1 where normal . (row, column) - edge >= 1, and 0 below 0. */
    lk_offset shadow_normal;
    double shadow_edge;

    /* A band of rows shows another place, or its pixels go round to the right. */
    int band_row, band_rows;
    lk_offset band_cells;
    int band_roll_pixels;
} lk_glitch;

/* For that frame, counted over all bursts. Only a sound frame of the same burst can be frozen. */
lk_glitch lk_glitch_draw(const lk_conditions *conditions, const lk_scene *scene, int64_t number,
                         bool follows_sound);

/* Where a row of pixels looks, in cells from where it should. */
lk_offset lk_glitch_aim(const lk_glitch *self, int row);

/* Applies the shadow, if any, to a row's light. */
void lk_glitch_shade(const lk_glitch *self, int row, float *light, int count);

/* Spoils a row as it was read out. `spare` has room for one. */
void lk_glitch_garble(const lk_glitch *self, lk_format format, int row, void *pixels, void *spare);
