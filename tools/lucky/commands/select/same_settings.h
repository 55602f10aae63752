/* Checks that a stored burst is what `lucky select` would store with the settings of this run. */
#pragma once

#include "daemon/archive/manifest.h"

/*
 * Compares the manifest's `settings` with `wanted`, which comes from `lk_manifest_settings`. It
 * ignores settings that cannot have changed what was stored. The error lists the differences, and
 * says what the user can do.
 */
bool lk_check_same_settings(const lk_manifest *manifest, const json_t *wanted, lk_error *error);
