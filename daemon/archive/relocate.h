/*
 * Manifests and the journal list absolute paths, but the archive may have been moved or copied
 * since, or a folder's setting changed. This finds the files from where the archive is now. A copy
 * is never credited with the files of its original.
 */
#pragma once

#include "daemon/archive/layout.h"

/* Where a listed frame or cube is. If it is nowhere, where it belongs. */
lk_path lk_locate(const lk_layout *layout, const char *listed);

/* Gives each entry of a manifest's `frames` that path. */
bool lk_locate_frames(const lk_layout *layout, json_t *manifest, lk_error *error);

/* The same without settings, from the present path of the burst's manifest. */
lk_path lk_locate_frame(const char *manifest, const char *listed);

/* The root that holds a manifest now, if its folder of manifests lies in one. */
lk_path lk_locate_root(const char *manifest);
