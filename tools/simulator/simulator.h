/*
 * Simulates a camera behind turbulent air, and gives the truth about each frame. Equal conditions
 * give equal frames. One thread at a time may use an `lk_simulator`. The light passes through these
 * modules:
 *
 *     scene -> activity -> seeing (turbulence, telescope, blur or anisoplanatism)
 *           -> glitch -> sensor
 */
#pragma once

#include "tools/simulator/sensor.h"
#include "tools/simulator/truth.h"

typedef struct lk_simulator lk_simulator;

/*
 * Copies `conditions`, and returns NULL on failure. These two functions call FFTW's planner, so no
 * other thread may be making or destroying a plan.
 */
lk_simulator *lk_simulator_new(const lk_conditions *conditions, lk_error *error);
void lk_simulator_free(lk_simulator *self);

/* Writes the next frame to `pixels`, in the format of the conditions, and returns its truth. */
lk_truth lk_simulator_draw(lk_simulator *self, void *pixels);

const lk_sensor *lk_simulator_sensor(const lk_simulator *self);
