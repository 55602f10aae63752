/* Takes the names of an archive's files apart. */
#pragma once

#include "daemon/archive/relocate.h"

bool lk_ends_with(const char *text, const char *end);

/* The path of a manifest, or of its part, up to its revision and ".json". */
lk_path lk_manifest_stem(const char *manifest);
