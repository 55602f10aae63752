/*
 * A camera behind turbulent air, and the truth about each of its frames. The same conditions
 * give the same frames.
 *
 *     scene -> activity -> seeing (turbulence, telescope, blur or patchwork) -> glitch -> sensor
 */
#pragma once

#include "tools/simulator/sensor.h"
#include "tools/simulator/truth.h"

typedef struct lk_simulator lk_simulator;

/* It plans with FFTW, so no other thread may be opening or closing a plan. */
lk_simulator *lk_simulator_new(const lk_conditions *conditions, lk_error *error);
void lk_simulator_free(lk_simulator *self);

/* Draws the next frame. */
lk_truth lk_simulator_draw(lk_simulator *self, void *pixels);

const lk_sensor *lk_simulator_sensor(const lk_simulator *self);
