/*
 * A parallel `lk_seeing_meter`. It splits a tile's frames into runs of consecutive ones (see
 * `lk_seeing_run_count`), and measures each run on a thread of its own. Only one thread at a time
 * may call it.
 */
#pragma once

#include "kernels/post/seeing/seeing_meter.h"

typedef struct lk_parallel_meter lk_parallel_meter;

/* These take FFTW's planner lock. The first fails with NULL, and the second accepts NULL. */
lk_parallel_meter *lk_parallel_meter_new(lk_error *error);
void lk_parallel_meter_free(lk_parallel_meter *self);

/* Forgets any tiles. The first call starts the threads, which get the caller's priority. */
bool lk_parallel_meter_begin(lk_parallel_meter *self, lk_error *error);

/* Works like lk_seeing_meter_add_run, for all the runs. */
void lk_parallel_meter_add(lk_parallel_meter *self, const float *cutouts, lk_shape shape,
                           int count);

/* Fits the tiles that were added. */
lk_seeing_fit lk_parallel_meter_fit(lk_parallel_meter *self, lk_optics optics);
