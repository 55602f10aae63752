/* Names and creates the files that commands write outside an archive. No file is ever replaced. */
#pragma once

#include "tools/lucky/input/archive_input.h"

/* Fails if `path` is empty or exists, or if the partial file for writing it exists. */
bool lk_check_free(const char *path, lk_error *error);

/* Checks that `path` is free, makes its folder, and then works like `lk_part_begin`. */
int lk_output_begin(const char *path, lk_error *error);

/* Whether OUT is a folder for many bursts: the inputs are archives, and OUT is not like X.fits. */
bool lk_is_output_folder(const char *out, const lk_args *inputs);

/* Returns `path` with the mark of any `group` before its extension, as in an archive. */
lk_path lk_path_of_group(const char *path, int group);

/* Returns `folder`/CHANNEL/DAY/NAME, then the mark of any `group`, and then `suffix`. */
lk_path lk_output_of_burst(const char *folder, const lk_stored_burst *burst, int group,
                           const char *suffix);
