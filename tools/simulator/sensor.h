/* From light to counts: the flat field, hot pixels, photon and read noise, bias and saturation. */
#pragma once

#include "tools/simulator/conditions.h"
#include "tools/simulator/plane.h"
#include "tools/simulator/random.h"

typedef struct lk_sensor {
    const lk_conditions *conditions;
    double full_counts;
    double gain; /* electrons a count: 1, unless the quiet Sun would then be near saturation */
    lk_plane response, dark; /* in electrons, for light of 1 and of 0; one row if all are alike */
    lk_plane noise;          /* work space for a row */
} lk_sensor;

typedef enum lk_master { LK_MASTER_DARK, LK_MASTER_FLAT, LK_MASTER_MASK, LK_MASTERS } lk_master;

extern const char *const lk_master_names[LK_MASTERS];

/* Borrows the conditions. Closing is safe after a failure, and on all zeros. */
bool lk_sensor_open(lk_sensor *self, const lk_conditions *conditions, lk_error *error);
void lk_sensor_close(lk_sensor *self);

/* The light that saturates a pixel. */
double lk_sensor_full_light(const lk_sensor *self);

/* Reads out a row, and uses `light` up as work space. */
void lk_sensor_read(lk_sensor *self, int row, float *light, lk_random *random, void *pixels);

/*
 * A calibration frame without noise. The dark is in counts and has the bias, the flat has neither
 * and a mean of 1 outside the shadows of dust and the field stop, and the mask is 1 at hot pixels
 * and otherwise 0.
 */
void lk_sensor_master(const lk_sensor *self, lk_master which, float *pixels);
