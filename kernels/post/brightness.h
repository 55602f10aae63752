/*
 * Measures how bright frames are beside a reference, which cloud and scintillation change. It goes
 * by the flux in the part of the scene that both show, since seeing leaves that as it is. Frames
 * are floats in host memory, in which a pixel that is not finite is missing. One thread at a time.
 */
#pragma once

#include "kernels/base/post_ops.h"

typedef struct lk_photometer lk_photometer;

/* Keeps what it needs of the reference. NULL if out of memory. */
lk_photometer *lk_photometer_new(const float *reference, lk_shape shape);
/* Accepts NULL. */
void lk_photometer_free(lk_photometer *self);

/*
 * Only light is scaled, and not the bias. Dark sky shows that level; in a field that is lit all
 * over it is taken as 0, unless a sample of frames under cloud shows otherwise.
 */
bool lk_photometer_wants_sample(const lk_photometer *self, int frames);
/* Takes a frame of that sample, other than the reference. */
void lk_photometer_sample(lk_photometer *self, const float *frame, lk_shift shift);

/* That level, once a frame has been measured. NaN for frames that are not counts of light. */
float lk_photometer_black(const lk_photometer *self);

/* `shift` is from the reference. */
lk_brightness lk_photometer_measure(lk_photometer *self, const float *frame, lk_shift shift);
