/* The built-in scenes of the night sky: stars and a planet. */
#pragma once

#include "tools/simulator/scene.h"

/* Fills in the scene's light and sky, for a kind from LK_SCENE_STAR on. */
void lk_night_paint(lk_scene *scene, lk_scene_kind kind, const lk_conditions *conditions);
