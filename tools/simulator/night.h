/* Paints the built-in scenes of the night sky: stars and a planet. Any thread may call this. */
#pragma once

#include "tools/simulator/scene.h"

/* Fills in the light and sky of `scene`, whose `kind` is `LK_SCENE_STAR` or a later one. */
void lk_night_paint(lk_scene *scene, const lk_conditions *conditions);
