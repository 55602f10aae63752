/*
 * Finds the stored burst that some input files became. A cache entry (see cache.h) holds a burst's
 * digests under the stamp of its first frame, so while the files are unchanged the archive's index
 * can be searched without reading a pixel. Only the main thread uses this. Each manifest that is
 * returned is the latest revision, and the caller drops the reference.
 */
#pragma once

#include "daemon/archive/index.h"
#include "tools/lucky/input/inputs.h"

/* Caches the digests of `burst`, which was read from `input`, unless it lacks a frame. */
void lk_digest_cache_write(const char *cache_folder, const lk_input_burst *input,
                           const lk_burst *burst);

/* Returns the manifest of exactly this burst, or NULL if only reading its pixels can tell. */
lk_manifest *lk_digest_cache_find(const char *cache_folder, const lk_input_burst *input,
                                  const lk_layout *layout);

/*
 * Returns the manifest of a stored burst whose first frame is that of `start`, or NULL. It may have
 * to read that frame.
 */
lk_manifest *lk_find_stored_by_first_frame(const char *cache_folder, lk_inputs *inputs,
                                           const lk_input_burst *start, const lk_layout *layout);

/* Returns the manifest of a burst with all the frames that `original` has files for, or NULL. */
lk_manifest *lk_find_stored_copy(const lk_manifest *original, const lk_layout *layout);
