/*
 * Measures the seeing from a few tiles of a burst's frames, by von der Luehe's spectral ratio.
 * docs/methods/seeing.md gives the method. It runs on the calling thread, in host memory. Only one
 * thread at a time may use a meter.
 */
#pragma once

#include "kernels/base/error.h"
#include "kernels/base/image.h"
#include "kernels/post/seeing/seeing_fit.h"

typedef struct lk_seeing_meter lk_seeing_meter;

/* These take FFTW's planner lock. The first fails with NULL, and the second accepts NULL. */
lk_seeing_meter *lk_seeing_meter_new(lk_error *error);
void lk_seeing_meter_free(lk_seeing_meter *self);

/* Forgets the tiles that were added. */
void lk_seeing_meter_reset(lk_seeing_meter *self);

/*
 * Over a whole burst, a scene that evolves would read as worse seeing. So `count` frames are
 * measured in this many runs of consecutive ones.
 */
int lk_seeing_run_count(int count);

/*
 * Adds one run of one tile of `count` frames. `cutouts` has `count` planes of `shape` without gaps,
 * in order of time. They are calibrated, and cut where the frames' shifts put the tile to the
 * nearest pixel. A pixel that is not finite is missing. Add a longer burst in several interleaved
 * parts. All the tiles of one fit have the same shape.
 */
void lk_seeing_meter_add_run(lk_seeing_meter *self, const float *cutouts, lk_shape shape, int count,
                             int run);

/*
 * Adds all `count` frames of cutouts that lie at one place on the sensor, because the scene hardly
 * moves. It leaves the tile out if most of its detail belongs to the sensor.
 */
void lk_seeing_meter_add_unmoved(lk_seeing_meter *self, const float *cutouts, lk_shape shape,
                                 int count);

/* Adds the tiles of `other`, which may have been measured on another thread. */
void lk_seeing_meter_merge(lk_seeing_meter *self, const lk_seeing_meter *other);

/* Fits the tiles that were added. It may be called again, with other optics. */
lk_seeing_fit lk_seeing_meter_fit(const lk_seeing_meter *self, lk_optics optics);
