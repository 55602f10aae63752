/*
 * Recognises a burst whose frames differ only by noise and by shifts of a fraction of a pixel, as
 * in nearly perfect seeing. The metric `clarity` tells the scene from the sensor's pattern by how
 * it blurs and moves. It takes such a scene for the pattern, and then finds shifts that are far too
 * large. It runs on the thread that ranks the burst.
 */
#pragma once

#include "daemon/pipeline/burst.h"

/* The rms motion along one axis in pixels, from the same pairs of frames, by two methods. */
typedef struct lk_jitter {
    /* NaN if the frames differ mostly in other ways, or move far. Blur that varies raises it. */
    double by_gradients;
    double by_alignments;
} lk_jitter;

/*
 * Compares a few of the frames in `use` with those half a burst later, in the middle of `area`.
 * `alignments` is by index, and `calibration` may be NULL. Fails if a frame cannot be read again.
 */
bool lk_measure_jitter(const lk_burst *burst, const lk_calibration *calibration, const bool *use,
                       const lk_alignment *alignments, lk_rect area, lk_jitter *jitter,
                       lk_error *error);
