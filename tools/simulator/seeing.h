/* The air and the telescope together: from a scene to one short exposure after another. */
#pragma once

#include "tools/simulator/scene.h"

typedef struct lk_seeing lk_seeing;

typedef struct lk_exposure {
    const lk_plane *light; /* lasts until the next exposure */
    lk_rect view;          /* the part of it that falls on the sensor */
    double strehl, d_over_r0;
    lk_offset motion_pixels;
} lk_exposure;

/* How many cells beyond the view can send light into it. */
int lk_seeing_margin(const lk_conditions *conditions);

/* Borrows both. */
lk_seeing *lk_seeing_new(const lk_conditions *conditions, const lk_scene *scene, lk_error *error);
void lk_seeing_free(lk_seeing *self);

/*
 * The next exposure, whose `number` is counted over all bursts. `changed` is the scene's light as
 * it is now, or NULL if it never changes.
 */
lk_exposure lk_seeing_expose(lk_seeing *self, int64_t number, const lk_plane *changed);
