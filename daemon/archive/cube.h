/*
 * Writes the kept frames of a burst as one FITS file: a cube in time order, followed by a table of
 * the frames and a table of their cards. It runs on the thread that stores the burst.
 */
#pragma once

#include "daemon/archive/compressor.h"
#include "daemon/archive/manifest.h"

/* Returns the verdict of the frames in the cube: LK_GOOD, or LK_UNRANKED if no frame is good. */
lk_verdict lk_cube_verdict(const lk_manifest *manifest);

/*
 * Writes the cube to the empty file `fd`, sets the `plane` of its frames in `manifest`, and adds to
 * the manifest's warnings. Without a `compressor` the cube is not compressed. A `pool`, which may
 * be NULL, builds the planes' cards. `progress` rises for as long as the work advances. The caller
 * syncs and closes the file.
 */
bool lk_cube_write(const lk_burst *burst, lk_manifest *manifest, int fd, lk_compressor *compressor,
                   lk_thread_pool *pool, _Atomic int64_t *progress, lk_error *error);
