/* What every use of cfitsio needs. */
#pragma once

#include <fitsio.h>

#include "kernels/base/error.h"

/* Call it before opening or making a file. Left to itself, cfitsio starts up in a race. */
void lk_fits_start(void);

/* True if the status is 0; otherwise the error is `what` and cfitsio's words for it. */
bool lk_fits_check(int status, const char *what, lk_error *error);
