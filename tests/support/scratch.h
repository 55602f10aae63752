/* Temporary folders and a simulated full disk, for the C tests. An error fails the running test. */
#pragma once

#include "daemon/util/files.h"

/* Makes a new, empty folder under TMPDIR. */
lk_path scratch_make(void);

/* Removes `folder` and all that is in it. */
void scratch_remove(const lk_path *folder);

/*
 * Makes every write past `bytes` of any file fail, until `scratch_lift_limit` is called. The limit
 * also applies to the test's own output, so lift it before asserting anything.
 */
void scratch_limit_files(size_t bytes);
void scratch_lift_limit(void);
