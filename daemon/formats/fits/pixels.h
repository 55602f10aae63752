/*
 * Reads the pixels of a FITS file's current HDU as physical values, with BSCALE, BZERO and BLANK
 * applied. One thread at a time may use a `fitsfile`.
 */
#pragma once

#include <fitsio.h>

#include "daemon/util/digest.h"
#include "kernels/base/error.h"
#include "kernels/base/image.h"

/* A physical value is the stored number times `scale`, plus `zero`. */
typedef struct lk_fits_scaling {
    int bitpix;
    double scale, zero;
    bool has_blank; /* whether integer pixels may be marked as missing */
    LONGLONG blank; /* the stored number that marks them */
} lk_fits_scaling;

/* Fails if BSCALE or BZERO is not a number. cfitsio would ignore such a card. */
bool lk_fits_scaling_read(lk_fits_scaling *self, fitsfile *file, lk_error *error);

/* Returns the pixel type that can hold every physical value. */
lk_pixel_type lk_fits_scaling_type(const lk_fits_scaling *self);

/*
 * Reads `plane`, counted from 0, into `pixels` and computes their `digest`. The type of `format`
 * must be able to hold `lk_fits_scaling_type`. Missing pixels become NaN.
 */
bool lk_fits_read_plane(fitsfile *file, const lk_fits_scaling *scaling, int64_t plane,
                        lk_format format, void *pixels, lk_digest *digest, lk_error *error);
