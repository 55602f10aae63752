/* Checks a stored FITS file, of one frame or a cube, against its manifest. Any thread may do so. */
#pragma once

#include "daemon/archive/manifest.h"
#include "daemon/formats/fits/reader.h"

/*
 * Checks that an open file holds frames of `format`. If `plane` is LK_NO_PLANE it must hold exactly
 * one frame. Otherwise it must be a cube that has that plane and its tables.
 */
bool lk_stored_file_check(const lk_fits_reader *reader, lk_format format, int64_t plane,
                          lk_error *error);

/*
 * Reads the frame that `entry` describes into `pixels` and `frame`, as `lk_fits_read` does. Fails
 * if the file does not match `frame->format`, which the caller sets, or the digest in `entry`.
 */
bool lk_stored_file_read(lk_fits_reader *reader, const lk_manifest_frame *entry, void *pixels,
                         lk_frame *frame, lk_error *error);

/*
 * Returns false if the file at `entry->path` is gone or truncated, as it may be after an
 * interrupted copy. It reads no pixels.
 */
bool lk_stored_file_is_complete(const lk_open_folders *in, const lk_manifest_frame *entry,
                                lk_format format);
