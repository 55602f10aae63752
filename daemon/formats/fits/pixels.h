/* The physical values of the image that is a file's current HDU. */
#pragma once

#include <fitsio.h>

#include "daemon/pipeline/frame.h"

/* How stored numbers become physical ones. */
typedef struct lk_fits_scaling {
    int bitpix;
    double scale, zero;
    bool has_blank;
    LONGLONG blank;
} lk_fits_scaling;

/* Fails rather than ignore a BSCALE or BZERO that it cannot read, as cfitsio would. */
bool lk_fits_scaling_read(lk_fits_scaling *self, fitsfile *file, lk_error *error);

/* The type that holds every value. */
lk_pixel_type lk_fits_scaling_type(const lk_fits_scaling *self);

/* Reads a plane as the type of `format`, which must hold that one. Missing pixels are NaN. */
bool lk_fits_read_plane(fitsfile *file, const lk_fits_scaling *scaling, int64_t plane,
                        lk_format format, void *pixels, lk_digest *digest, lk_error *error);
