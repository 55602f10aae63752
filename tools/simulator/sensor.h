/*
 * Converts light to counts, with the flat field, hot pixels, photon and read noise, bias and
 * saturation. One thread at a time may use an `lk_sensor`.
 */
#pragma once

#include "tools/simulator/conditions.h"
#include "tools/simulator/plane.h"
#include "tools/simulator/random.h"

typedef struct lk_sensor {
    const lk_conditions *conditions;
    double full_counts; /* the level at which a pixel saturates */
    double gain;        /* electrons per count; 1, unless the quiet Sun would be near saturation */
    /* The electrons per unit of light, and without light. Equal rows are held only once. */
    lk_plane response, dark;
    lk_plane noise; /* work space for a row */
} lk_sensor;

/* Borrows `conditions`. `lk_sensor_close` is safe after a failure and on a zeroed struct. */
bool lk_sensor_open(lk_sensor *self, const lk_conditions *conditions, lk_error *error);
void lk_sensor_close(lk_sensor *self);

/* Returns the light that saturates a pixel, where the quiet Sun is 1. */
double lk_sensor_saturation_light(const lk_sensor *self);

/* Converts one row of `light` to `pixels`. It overwrites `light`. */
void lk_sensor_read(lk_sensor *self, int row, float *light, lk_random *random, void *pixels);

/* Adds the tracks of one frame's cosmic rays to its `pixels`. */
void lk_sensor_add_cosmic_rays(const lk_sensor *self, lk_random random, void *pixels);

/*
 * Writes a noiseless calibration frame to `pixels`. The dark is in counts and includes the bias.
 * The flat has no bias or dark signal, and a mean of 1 outside the shadows of dust and the field
 * stop. The mask is 1 at hot pixels and 0 elsewhere.
 */
void lk_sensor_master(const lk_sensor *self, lk_calibration_part which, float *pixels);
