/*
 * Models the shading that stays fixed on the sensor while the image moves: dust, mottle, fringes
 * and a field stop. Any thread may call these functions.
 */
#pragma once

#include "tools/simulator/conditions.h"
#include "tools/simulator/plane.h"

/* Returns whether `conditions` ask for any such shading. */
bool lk_flat_has_shading(const lk_conditions *conditions);

/* Multiplies each pixel of `response`, a whole frame, by the share of light that reaches it. */
void lk_flat_apply_shading(const lk_conditions *conditions, lk_plane *response);
