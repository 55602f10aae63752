/* Makes one image of the frames of a calibration file. */
#pragma once

#include "daemon/formats/reader.h"

/*
 * Gives their mean, to be freed, or NULL. Of a dark or a flat, frames that are wildly unlike the
 * others are left out, with a warning in the log that names `path`.
 */
double *lk_master_read(lk_reader *reader, lk_image_role role, const char *path, lk_error *error);
