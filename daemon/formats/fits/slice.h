/* The cards of one plane of a cube, made from those of the whole. Both take clean cards. */
#pragma once

#include <jansson.h>

#include "daemon/formats/fits/inventory.h"

/* Whether the cards give world coordinates along which the planes of that image lie. */
bool lk_slice_has_coordinates(const lk_fits_hdu *image, json_t *cards);

/*
 * Moves the reference pixel, so that the plane keeps its world coordinates as an image of its own.
 * Along an axis of time it also gets its own start, in place of the cube's dates.
 */
void lk_slice_cards(const lk_fits_hdu *image, int64_t plane, json_t *cards);
