/* Names and creates the files that commands write outside an archive. No file is ever replaced. */
#pragma once

#include "tools/lucky/input/archive_input.h"

/* Fails if `path` exists, or the partial file by way of which it would be written. */
bool lk_check_free(const char *path, lk_error *error);

/* Checks that `path` is free, makes its folder, and then works like `lk_part_begin`. */
int lk_output_begin(const char *path, lk_error *error);

/* Whether a command's OUT is a folder for many bursts: it reads an archive, and OUT is no X.fits.
 */
bool lk_is_output_folder(const char *out, const lk_args *inputs);

/* Returns `path` with the mark of any `group` before its extension, as in an archive. */
lk_path lk_path_of_group(const char *path, int group);

/* Returns `folder`/CHANNEL/DAY/NAME, then the mark of any `group`, and then `suffix`. */
lk_path lk_output_of_burst(const char *folder, const lk_stored_burst *burst, int group,
                           const char *suffix);
