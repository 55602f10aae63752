/*
 * Inflates a FITS file that is compressed as a whole, one HDU at a time, so that a file which is
 * too large is refused from the header that says so.
 */
#pragma once

#include "daemon/formats/decompress.h"
#include "daemon/formats/fits/copy.h"

/* Fills an empty copy with at most `most_bytes`. Borrows the descriptor. */
bool lk_fits_inflate(lk_fits_copy *copy, int fd, lk_compression compression, size_t most_bytes,
                     lk_error *error);

/* Fails, in the words that every such limit uses, if `what` would inflate to more than that. */
bool lk_fits_check_inflated(const char *what, long double bytes, size_t most_bytes,
                            lk_error *error);
