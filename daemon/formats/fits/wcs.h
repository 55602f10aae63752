/* Makes a header's world coordinates consistent, without changing what they mean. */
#pragma once

#include <jansson.h>

/*
 * Takes clean cards (see cards.h) and returns them with the axis counts first, with the standard's
 * defaults spelled out for axes that are only partly described, and without the forms that the
 * standard forbids or that a reader would ignore.
 */
json_t *lk_wcs_complete(json_t *cards, json_t *warnings);

/* The highest axis that a keyword speaks of: 0 if it is no WCS keyword, -1 if an impossible one. */
int lk_wcs_axis_of(const char *name);

/* Leaves the two axes of a picture, for a cube whose planes do not lie along the others. */
void lk_wcs_remove_extra_axes(json_t *cards);
