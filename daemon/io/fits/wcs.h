/* Makes a header's world coordinates consistent, without changing what they mean. */
#pragma once

#include <jansson.h>

/*
 * Takes clean cards (see cards.h) and returns them with the axis counts first, with the standard's
 * defaults spelled out for axes that are only partly described, and without the forms that the
 * standard forbids or that a reader would ignore.
 */
json_t *lk_wcs_complete(json_t *cards, json_t *warnings);
