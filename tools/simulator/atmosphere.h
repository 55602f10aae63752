/*
 * Combines the air and the telescope, to make a series of short exposures of a scene. One thread at
 * a time may use an `lk_atmosphere`.
 */
#pragma once

#include "tools/simulator/scene.h"

typedef struct lk_atmosphere lk_atmosphere;

typedef struct lk_exposure {
    const lk_plane *light; /* valid until the next exposure */
    lk_rect view;          /* the part of `light` that falls on the sensor */
    double strehl, d_over_r0;
    lk_offset motion_pixels;
} lk_exposure;

/* Returns how many cells beyond the view can send light into it. */
int lk_atmosphere_margin(const lk_conditions *conditions);

/* Borrows `conditions` and `scene`. Returns NULL on failure. */
lk_atmosphere *lk_atmosphere_new(const lk_conditions *conditions, const lk_scene *scene,
                                 lk_error *error);
void lk_atmosphere_free(lk_atmosphere *self);

/*
 * Makes the next exposure, whose `number` counts over all bursts. `changed` is the scene's light in
 * this frame, or NULL if the scene never changes.
 */
lk_exposure lk_atmosphere_expose(lk_atmosphere *self, int64_t number, const lk_plane *changed);
