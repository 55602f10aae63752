/* A FITS file in memory, where it can be repaired while the file itself stays as it is. */
#pragma once

#include <signal.h>
#include <stddef.h>

#include "kernels/base/error.h"

/* Zeroed, it is empty. */
typedef struct lk_fits_copy {
    void *bytes;
    size_t size;        /* of the file */
    size_t padded_size; /* with zeros, to whole blocks */
    size_t mapped_size;

    bool is_of_file; /* and not of its inflated bytes; then it has the next two */
    int fd;
    volatile sig_atomic_t faulted;
} lk_fits_copy;

/* Borrows the descriptor. The mapping takes memory only for the pages that are changed. */
bool lk_fits_copy_map(lk_fits_copy *self, int fd, size_t size, lk_error *error);

/* For one that the caller fills: makes `mapped_size` that much. Whatever is new reads as zeros. */
bool lk_fits_copy_grow(lk_fits_copy *self, size_t size, lk_error *error);

/*
 * Touch the bytes only between these two, on one thread. A file may shrink under its mapping, or
 * its disk may fail. Then zeros are read in place of a crash, and leaving fails from then on.
 */
void lk_fits_copy_enter(lk_fits_copy *self);
bool lk_fits_copy_leave(lk_fits_copy *self, lk_error *error);

void lk_fits_copy_free(lk_fits_copy *self);
