/* A burst's frames as one file: a cube in time order, and the tables of fits/planes.h. */
#pragma once

#include "daemon/archive/frame_files.h"
#include "daemon/archive/manifest.h"
#include "daemon/formats/fits/reader.h"

/* The verdict of the frames that a burst's cube holds: good, or unranked if it has no good ones. */
lk_verdict lk_cube_verdict(const lk_burst *burst);

/* Writes those frames to an empty file, and gives each one's entry its `plane`. */
bool lk_cube_write(const lk_frame_files *files, int fd, lk_error *error);

/* Where in its file the frame of an entry of `frames` is, or LK_NO_PLANE if that is no cube. */
int64_t lk_entry_plane(const json_t *entry);

/* Whether a stored file has frames of that format, and the plane of that number. */
bool lk_stored_file_check(const lk_fits_reader *reader, lk_format format, int64_t number,
                          lk_error *error);

/* Whether a stored file is there and not cut short, as a copy may be. It reads no pixels. */
bool lk_stored_file_is_whole(const lk_open_folders *in, const json_t *entry, lk_format format);
