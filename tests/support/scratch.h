/* Temporary folders, and a disk that fills on demand. */
#pragma once

#include "daemon/util/files.h"

/* A new, empty folder under TMPDIR. */
lk_path scratch_make(void);
void scratch_remove(const lk_path *folder);

/* Until scratch_lift_limit, a write past this size of any file fails. Assert only after that. */
void scratch_limit_files(size_t bytes);
void scratch_lift_limit(void);
