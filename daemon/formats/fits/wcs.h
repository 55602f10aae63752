/*
 * World coordinates (WCS) along the axes of a cube beyond the first two, such as time or
 * wavelength. The functions take clean cards, as cards.h defines them, and any thread may call
 * them.
 */
#pragma once

#include <stdint.h>

#include "daemon/formats/fits/cards.h"

typedef struct lk_fits_axis {
    int number; /* from 1, as in NAXISn */
    int64_t length;
} lk_fits_axis;

/* The axes along which the planes of an image lie. The one that varies fastest is first. */
typedef struct lk_plane_axes {
    int count;
    lk_fits_axis at[LK_FITS_MAX_AXES];
} lk_plane_axes;

/* Returns whether `cards` give world coordinates for any of `axes`. */
bool lk_wcs_describes_planes(const lk_plane_axes *axes, json_t *cards);

/*
 * Turns the `cards` of a cube into those of one `plane`, counted from 0. It moves the reference
 * pixels, so that the plane keeps its world coordinates as an image of its own. Along a time axis
 * it also replaces the cube's dates by the plane's own DATE-OBS.
 */
void lk_wcs_select_plane(const lk_plane_axes *axes, int64_t plane, json_t *cards);

/* Removes the cards of axis 3 and above, for a cube whose planes do not lie along them. */
void lk_wcs_remove_extra_axes(json_t *cards);
