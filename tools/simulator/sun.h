/* The built-in scenes of the Sun. */
#pragma once

#include "tools/simulator/scene.h"

/* Fills in the scene's light and sky, for a kind before LK_SCENE_STAR. */
void lk_sun_paint(lk_scene *scene, lk_scene_kind kind, int seed);

/* Turns the light into a disk that darkens toward its limb, with `sky` all round it. */
void lk_sun_paint_limb(lk_scene *scene, lk_circle disk, float sky);
