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

/*
 * Chooses the tiles with the most detail in the part `area` of `frame`, best first, and returns how
 * many. They are fewer for a large `frame_count`, and none if `area` is too small.
 */
int lk_seeing_choose_tiles(lk_view frame, lk_rect area, int frame_count,
                           lk_rect tiles[LK_MAX_SEEING_TILES]);

/* Forgets the tiles that were added. */
void lk_seeing_meter_reset(lk_seeing_meter *self);

/*
 * Adds one tile of `count` frames. `cutouts` has `count` planes of `shape` without gaps, which are
 * calibrated, and cut where the frames' shifts put the tile to the nearest pixel. A pixel that is
 * not finite is missing. Add a longer burst in several interleaved parts. All the tiles of one
 * fit have the same shape.
 */
void lk_seeing_meter_add(lk_seeing_meter *self, const float *cutouts, lk_shape shape, int count);

/*
 * Works like lk_seeing_meter_add on cutouts that all lie at one place on the sensor, because the
 * scene hardly moves. It leaves the tile out if most of its detail belongs to the sensor.
 */
void lk_seeing_meter_add_unmoved(lk_seeing_meter *self, const float *cutouts, lk_shape shape,
                                 int count);

/* Adds the tiles of `other`, which may have been measured on another thread. */
void lk_seeing_meter_merge(lk_seeing_meter *self, const lk_seeing_meter *other);

/* Fits the tiles that were added. It may be called again, with other optics. */
lk_seeing_fit lk_seeing_meter_fit(const lk_seeing_meter *self, lk_optics optics);
