/* Initialises cfitsio and reports its errors. Any thread may call these functions. */
#pragma once

#include <fitsio.h>

#include "kernels/base/error.h"

/* Call this before cfitsio opens or creates a file. cfitsio's own initialisation has a race. */
void lk_cfitsio_init(void);

/* Returns true if cfitsio's `status` is 0. Otherwise it fails with "`what`: cfitsio's message". */
bool lk_cfitsio_check(int status, const char *what, lk_error *error);
