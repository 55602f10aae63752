/* The built-in scenes. */
#pragma once

#include "tools/simulator/scene.h"

typedef enum lk_sun_kind { LK_SUN_GRANULATION, LK_SUN_SPOTS, LK_SUN_DISK, LK_SUN_LIMB } lk_sun_kind;

/* Fills in the scene's light and sky. */
void lk_sun_paint(lk_scene *scene, lk_sun_kind kind, int seed);
