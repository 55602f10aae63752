/*
 * Measures the brightness of frames relative to a reference frame, which cloud and scintillation
 * change. It compares the flux in the part of the scene that both frames show, since seeing does
 * not change that. A frame's shift here counts from the reference. planes.h says how failures are
 * reported.
 */
#pragma once

#include "kernels/post/sensor/planes.h"

typedef struct lk_photometer lk_photometer;

/* Returns the grid of cells in which a colour of `shape` is measured. */
lk_shape lk_photometer_grid(lk_shape shape);

/* Frames are read through `colour`, which must outlive the photometer. */
lk_photometer *lk_photometer_new(const lk_sensor_colour *colour, lk_error *error);
/* `self` may be NULL. */
void lk_photometer_free(lk_photometer *self);

/* Starts again with this reference frame. With NULL, every frame gets a gain of 1. */
void lk_photometer_begin(lk_photometer *self, const void *reference);
/* Reads the same reference again, after the colour's maps have changed. */
void lk_photometer_update_reference(lk_photometer *self, const void *pixels);

/*
 * Returns whether a sample of `frames` frames could reveal the bias, which is the pixel value
 * without light. Only the light above the bias is scaled. Dark sky shows the bias directly. In a
 * field that is lit all over, the bias is taken as 0 unless a sample of frames under cloud shows
 * otherwise.
 */
bool lk_photometer_wants_sample(const lk_photometer *self, int frames);
/* Adds a frame other than the reference to the sample. Call it before lk_photometer_measure. */
void lk_photometer_sample(lk_photometer *self, lk_aligned_frame frame);

/* Returns the bias in counts once a frame is measured, or NaN if pixels are not light counts. */
float lk_photometer_bias(const lk_photometer *self);

/* Gives the `brightness` of `count` frames, which is from 1 to LK_MEASURED_FRAMES. */
void lk_photometer_measure(lk_photometer *self, const lk_aligned_frame *frames, int count,
                           lk_brightness *brightness);
