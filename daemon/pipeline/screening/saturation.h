/* Saturated frames: nine tenths of the field is at the highest level that the camera gives. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/* What is known of that level. */
typedef struct lk_ceiling {
    double level;    /* the `saturation` setting, or the pixel type's largest value */
    bool given;      /* by the setting */
    float brightest; /* the highest level that most of any frame reaches */
} lk_ceiling;

/* `setting` is 0 if there is none. */
lk_ceiling lk_ceiling_of(lk_pixel_type type, double setting);

/* Call this for every frame, before lk_is_saturated for any. */
void lk_ceiling_observe(lk_ceiling *self, const lk_frame_stats *survey, lk_grid grid);

/* Whether a frame is at that level or, with no setting, clipped by a converter of 10 to 16 bits. */
bool lk_is_saturated(const lk_frame_stats *survey, const lk_ceiling *ceiling);

/* Gives a fault to each frame whose lit field is at any ceiling that is above the burst's light. */
void lk_find_flooded(lk_frame_summaries *looks);
