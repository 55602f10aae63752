/* What shades the sensor and stays there as the image moves: dust, mottle, fringes, a field stop.
 */
#pragma once

#include "tools/simulator/conditions.h"
#include "tools/simulator/plane.h"

/* Whether the conditions have any of them. */
bool lk_flat_has_shading(const lk_conditions *conditions);

/* Multiplies each pixel of `response`, a whole frame, by the share of the light that it gets. */
void lk_flat_shade(const lk_conditions *conditions, lk_plane *response);
