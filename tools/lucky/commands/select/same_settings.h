/* Checks that a stored burst is what `lucky select` would store with the settings of this run. */
#pragma once

#include "daemon/archive/manifest.h"
#include "daemon/config/settings.h"

/*
 * Compares the manifest's `settings` and `leader` with `params` and `packing`. It ignores settings
 * that cannot have changed what was stored. The error lists the differences, and says what the user
 * can do.
 */
bool lk_check_same_settings(const lk_manifest *manifest, const lk_channel_params *params,
                            lk_packing packing, lk_error *error);
