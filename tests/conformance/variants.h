/* The back ends under test, and the tally of each kernel on each. */
#pragma once

#include "kernels/base/backend.h"

enum { VARIANTS = 3 };

/* Fails if one that must be there is not. */
bool variants_open(bool require_gpu);
void variants_close(void);

/* NULL if this machine does not have it. */
lk_backend *variant_backend(int number);

/* One case on one back end. Raises `worst` to the largest relative error that it saw. */
typedef bool check(lk_backend *backend, const void *context, double *worst, lk_error *error);

/* Runs a case on every back end and counts it under `kernel`. The rest names it if it fails. */
void variants_try(const char *kernel, check *run, const void *context, const char *format, ...)
    LK_PRINTF(4, 5);

/* While this is set, cases are for the CPU's back ends alone. */
void variants_spare_gpu(bool spare);

/* Prints the tallies, and returns whether there was a case and none failed. */
bool variants_report(void);
