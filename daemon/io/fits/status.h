/* cfitsio's status codes as errors. */
#pragma once

#include <fitsio.h>

#include "kernels/error.h"

/* True if the status is 0; otherwise the error is `what` and cfitsio's words for it. */
static inline bool lk_fits_check(int status, const char *what, lk_error *error)
{
    if (status == 0)
        return true;
    char text[FLEN_STATUS];
    fits_get_errstatus(status, text);
    fits_clear_errmsg();
    return lk_fail(error, "%s: %s", what, text);
}
