/* Paints the built-in scenes of the Sun. Any thread may call these functions. */
#pragma once

#include "tools/simulator/scene.h"

/* Fills in the light and sky of `scene`, whose `kind` is a built-in one before `LK_SCENE_STAR`. */
void lk_sun_paint(lk_scene *scene, int seed);

/* Cuts the light of `scene` to a `disk` that darkens toward its limb, with `sky` around it. */
void lk_paint_limb_darkened_disk(lk_scene *scene, lk_circle disk, float sky);
