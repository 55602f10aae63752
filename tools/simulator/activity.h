/* How a scene changes from frame to frame: slow flows, and a flare in every burst. */
#pragma once

#include "tools/simulator/scene.h"
#include "tools/simulator/warp.h"

typedef struct lk_activity {
    const lk_conditions *conditions;
    const lk_scene *scene;
    double saturating; /* the light that fills a pixel */
    lk_warp flow;
    lk_plane light;
} lk_activity;

/* Borrows the conditions and the scene. Closing is safe after a failure, and on all zeros. */
bool lk_activity_open(lk_activity *self, const lk_conditions *conditions, const lk_scene *scene,
                      double saturating, lk_error *error);
void lk_activity_close(lk_activity *self);

/* The scene's light in that frame, counted over all bursts; or NULL if it never changes. */
const lk_plane *lk_activity_at(lk_activity *self, int64_t number);
