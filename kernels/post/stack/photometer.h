/*
 * Measures the brightness of frames relative to a reference frame, which cloud and scintillation
 * change. It compares the flux in the part of the scene that both frames show, since seeing does
 * not change that. docs/methods/stack.md gives the method. Frames are floats in host memory, and a
 * pixel that is not finite is missing. Only one thread at a time may use a photometer.
 */
#pragma once

#include "kernels/base/post_ops.h"

typedef struct lk_photometer lk_photometer;

/* Copies what it needs from `reference`. Returns NULL if out of memory. */
lk_photometer *lk_photometer_new(const float *reference, lk_shape shape);
/* `self` may be NULL. */
void lk_photometer_free(lk_photometer *self);

/*
 * Returns whether a sample of `frames` frames could reveal the bias, which is the pixel value
 * without light. Only the light above the bias is scaled. Dark sky shows the bias directly. In a
 * field that is lit all over, the bias is taken as 0 unless a sample of frames under cloud shows
 * otherwise.
 */
bool lk_photometer_wants_sample(const lk_photometer *self, int frames);
/* Adds a frame other than the reference to the sample. Call it before lk_photometer_measure. */
void lk_photometer_sample(lk_photometer *self, const float *frame, lk_shift shift);

/* Returns the bias in counts once a frame is measured, or NaN if pixels are not light counts. */
float lk_photometer_bias(const lk_photometer *self);

/* Returns the brightness of `frame`, whose scene lies `shift` pixels from the reference's. */
lk_brightness lk_photometer_measure(lk_photometer *self, const float *frame, lk_shift shift);
