/* Which HDUs of an open FITS file hold its frames, and whether the file is whole. */
#pragma once

#include "daemon/io/fits/pixels.h"

typedef struct lk_fits_hdu {
    int number; /* from 1 */
    int64_t planes;
    lk_fits_scaling scaling;
} lk_fits_hdu;

typedef struct lk_fits_inventory {
    fitsfile *file; /* borrowed */
    LONGLONG size;

    lk_format format;
    lk_raster raster;
    int64_t frame_count;
    lk_fits_hdu *images; /* free them, even after a failure */
    int image_count;
    lk_error damage; /* what follows the images, or empty */
    bool has_tables; /* see planes.h */
} lk_fits_inventory;

/* `size` is the file's, without any padding that was added. Fails if no image is sound. */
bool lk_fits_inventory_take(lk_fits_inventory *self, fitsfile *file, LONGLONG size,
                            lk_error *error);
