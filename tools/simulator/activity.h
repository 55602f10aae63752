/*
 * Changes a scene from frame to frame, with slow flows and with a flare in every burst. One thread
 * at a time may use an `lk_activity`.
 */
#pragma once

#include "tools/simulator/scene.h"
#include "tools/simulator/warp.h"

typedef struct lk_activity {
    const lk_conditions *conditions;
    const lk_scene *scene;
    double saturation_light; /* the light that saturates a pixel */
    lk_warp flow;
    lk_plane light; /* the changed scene; not allocated if the scene never changes */
} lk_activity;

/* Borrows `conditions` and `scene`. Closing is safe after a failure and on a zeroed struct. */
bool lk_activity_open(lk_activity *self, const lk_conditions *conditions, const lk_scene *scene,
                      double saturation_light, lk_error *error);
void lk_activity_close(lk_activity *self);

/*
 * Returns the scene's light in frame `number`, which counts over all bursts, or NULL if the scene
 * never changes. The plane is valid until the next call.
 */
const lk_plane *lk_activity_at(lk_activity *self, int64_t number);
