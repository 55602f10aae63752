/*
 * Reads the dark, flat and mask files of a channel into an `lk_calibration`. Any thread may call
 * it. It logs warnings about files that are usable but suspect.
 */
#pragma once

#include "daemon/formats/reader.h"

/*
 * Reads the files that `params` names, but not LK_LATEST. `*loaded` is a reference that the caller
 * drops, or NULL if there are no files or on failure. On failure it sets `*failed_setting` to
 * "dark", "flat" or "mask", unless `failed_setting` is NULL.
 */
bool lk_calibration_read(const lk_channel_params *params, lk_read_options options,
                         lk_calibration **loaded, const char **failed_setting, lk_error *error);

/* Returns a calibration that changes no pixel, and has `cells`; or NULL if out of memory. */
lk_calibration *lk_calibration_with_cells(lk_shape shape, lk_error *error);

/*
 * Makes `image` the dark of a calibration with cells, or divides its gain by that flat. Only a flat
 * needs `colour_levels`; see flat_field.h. Fails if the image has no usable pixel.
 */
bool lk_calibration_apply(lk_calibration *self, lk_calibration_part part, const float *image,
                          const double *colour_levels, lk_error *error);

/* Sets one of `files` to a copy of `path`, which may be NULL. Fails if out of memory. */
bool lk_calibration_set_file(lk_calibration *self, lk_calibration_part part, const char *path,
                             lk_error *error);

/* Sets `digest`, once `dark` and `gain` are final. If they are borrowed, it reads no pixel. */
void lk_calibration_set_digest(lk_calibration *self);
