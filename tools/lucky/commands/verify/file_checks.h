/*
 * The checks that `lucky verify` makes of one frame, cube or product: its size, its FITS checksums,
 * and that it matches its manifest. An error does not repeat the file's name. One thread calls
 * them.
 */
#pragma once

#include "daemon/archive/manifest.h"
#include "daemon/util/files.h"

/* The manifest that was read last, since a burst's products come in a row. Start it zeroed. */
typedef struct lk_manifest_cache {
    lk_path stem;          /* the burst's first manifest's path, without ".json" */
    lk_manifest *manifest; /* NULL if it cannot be read; the cache's owner drops it at the end */
} lk_manifest_cache;

/* Checks that the file at the absolute `path` is intact and holds the pixels of `frame`. */
bool lk_verify_frame(const char *path, const lk_manifest *manifest, const lk_manifest_frame *frame,
                     lk_error *error);

/* Checks that a cube is intact and holds exactly those frames of `manifest` that have a `plane`. */
bool lk_verify_cube(const char *path, const lk_manifest *manifest, lk_error *error);

/* Whether a file is in denoised/, stacked/ or reconstructed/ beside `manifest_folder`. */
bool lk_is_product(const char *path, const char *manifest_folder);

/* Checks that a product is intact, and comes from a frame of the burst in its path. */
bool lk_verify_product(const char *path, const char *manifest_folder, lk_manifest_cache *cache,
                       lk_error *error);
