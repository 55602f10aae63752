/* Whether a stored burst is what `lucky select` would store with the settings of this run. */
#pragma once

#include <jansson.h>

#include "kernels/base/error.h"

/* `wanted` is a new manifest's `settings`. The error says what differs, and what to do. */
bool lk_check_same_settings(const json_t *manifest, const json_t *wanted, lk_error *error);
