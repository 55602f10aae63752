/* Averages a calibration file's frames into a master dark, flat or mask, on any thread. */
#pragma once

#include "daemon/formats/reader.h"

/*
 * Returns the mean of the reader's frames, which the caller frees, or NULL on failure. For a dark
 * or a flat it leaves out frames that are far from the others, and logs a warning that names
 * `path`. It fails if half or more of the frames, but not all, are such outliers.
 */
double *lk_master_frame_read(lk_reader *reader, lk_image_role role, const char *path,
                             lk_error *error);
