/* A FITS header's keywords as cards (see cards.h), which is how they travel with a frame. */
#pragma once

#include <fitsio.h>
#include <jansson.h>

#include "kernels/error.h"

/* Those of an HDU, then those of an empty primary HDU that it lacks. None is a reserved one. */
json_t *lk_fits_keywords(fitsfile *file, int hdu, lk_error *error);
