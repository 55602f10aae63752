/* Manifests give absolute paths, but an archive may have been moved or copied since. */
#pragma once

#include "daemon/io/files.h"

/* Below the folders that the settings name: CHANNEL/DAY/NAME.json, CHANNEL/DAY/NAME/0007.fits. */
enum { LK_MANIFEST_STEPS = 3, LK_FRAME_STEPS = 4 };

bool lk_ends_with(const char *text, const char *end);

/* An absolute path without its last steps. The top is "". */
lk_path lk_path_above(const char *path, int steps);

/* The path of a manifest, or of its part, up to its revision and ".json". */
lk_path lk_manifest_stem(const char *manifest);

/* The root that holds a manifest now, if its folder of manifests lies in one. */
lk_path lk_locate_root(const char *manifest);

/* Where a frame that a manifest lists belongs now. */
lk_path lk_locate_frame(const char *manifest, const char *listed);
