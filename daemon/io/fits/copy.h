/* A FITS file in memory, where it can be repaired while the file itself stays as it is. */
#pragma once

#include <stddef.h>

#include "kernels/error.h"

/* Zeroed, it is empty. */
typedef struct lk_fits_copy {
    void *bytes;
    size_t size;        /* of the file */
    size_t padded_size; /* with zeros, to whole blocks */
    size_t mapped_size;
} lk_fits_copy;

/* Both borrow the descriptor. A mapping takes memory only for the pages that are changed. */
bool lk_fits_copy_map(lk_fits_copy *self, int fd, size_t size, lk_error *error);
bool lk_fits_copy_gunzip(lk_fits_copy *self, int fd, lk_error *error);

void lk_fits_copy_free(lk_fits_copy *self);
