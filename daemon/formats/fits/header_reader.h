/*
 * Reads the header of an open FITS file as cards, each [value, "comment"] as in cards.h. It accepts
 * the malformed cards that docs/reference/inputs.md lists. One thread at a time may use a
 * `fitsfile`.
 */
#pragma once

#include <fitsio.h>
#include <jansson.h>

#include "kernels/base/error.h"

/*
 * Returns a new object with the cards of HDU number `hdu`, counted from 1, or NULL on failure. If
 * the primary HDU has no data, its cards fill in those that `hdu` lacks. If `names` is NULL it
 * reads all but the reserved keywords. Otherwise it reads only those in `names`, which ends with
 * NULL, and is much faster. It changes the file's current HDU.
 */
json_t *lk_fits_read_cards(fitsfile *file, int hdu, const char *const *names, lk_error *error);
