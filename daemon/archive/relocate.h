/*
 * Manifests and the journal list absolute paths, but the archive may since have been moved or
 * copied, or a folder's setting may have changed. These functions find a listed file from where the
 * archive is now. In a copy they never return a file of the original. Any thread may call them.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"

/* Returns the current path of a listed frame or cube. For a lost file, that is where it belongs. */
lk_path lk_locate(const lk_layout *layout, const char *listed);

/* Replaces each frame's `path` by the result of `lk_locate`. Fails only if out of memory. */
bool lk_locate_frames(const lk_layout *layout, lk_manifest *manifest, lk_error *error);

/* Works like `lk_locate` when there are no settings, from where the burst's manifest is now. */
lk_path lk_locate_frame(const char *manifest_path, const char *listed);

/* Returns the root that holds a manifest now, assuming that its folder is directly in one. */
lk_path lk_locate_root(const char *manifest_path);
