/* Which HDUs of an open FITS file hold its frames, and whether the file is whole. */
#pragma once

#include "daemon/formats/fits/pixels.h"
#include "daemon/formats/fits/roles.h"

enum { LK_FITS_MOST_AXES = 9 };

typedef struct lk_fits_axis {
    int number; /* from 1, as in NAXISn */
    int64_t length;
} lk_fits_axis;

typedef struct lk_fits_hdu {
    int number; /* from 1 */
    int64_t planes;
    lk_fits_axis plane_axes[LK_FITS_MOST_AXES]; /* along which they lie, the fastest first */
    int plane_axis_count;
    lk_fits_scaling scaling;
    lk_image_label label;
} lk_fits_hdu;

typedef struct lk_fits_inventory {
    fitsfile *file; /* borrowed */
    LONGLONG size;
    lk_image_role wanted;
    size_t most_inflated_bytes; /* of the tiles that one frame is read from */

    lk_format format;
    lk_raster raster;
    int64_t frame_count;
    lk_fits_hdu *images; /* free them, even after a failure */
    int image_count;
    lk_error damage; /* what follows the images, or empty */
    bool has_tables; /* see planes.h */
    lk_plane_meaning meaning;
    const char *colour_evidence; /* if that is colours, what says so */
} lk_fits_inventory;

/*
 * Lists the images of the wanted role; without any, the plain ones; and without those, the ones
 * like the first. `size` is the file's, without any padding that was added. Fails if no image is
 * sound.
 */
bool lk_fits_inventory_take(lk_fits_inventory *self, fitsfile *file, LONGLONG size,
                            lk_image_role wanted, size_t most_inflated_bytes, lk_error *error);
