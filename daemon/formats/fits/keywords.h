/* A FITS header's keywords as cards (see cards.h), which is how they travel with a frame. */
#pragma once

#include <fitsio.h>
#include <jansson.h>

#include "kernels/base/error.h"

/* Those of an HDU, then those of an empty primary HDU that it lacks. None is a reserved one. */
json_t *lk_fits_keywords(fitsfile *file, int hdu, lk_error *error);

/* Far faster: only those among `names`, which ends with NULL. These may be reserved ones. */
json_t *lk_fits_keywords_named(fitsfile *file, int hdu, const char *const *names, lk_error *error);
