/* Expands the paths on a command line to a sorted list of input files, on any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct lk_listing {
    char **paths;
    size_t count, capacity;
    bool failed; /* a folder had no input file, or memory ran out; the cause was logged */
} lk_listing;

/* Lists each file in `given`, and the FITS and SER files of each folder, all in natural order. */
lk_listing lk_listing_make(char *const *given, int count);
void lk_listing_free(lk_listing *self);

/* Whether `path` is a folder that has a FITS or SER file. */
bool lk_has_input_files(const char *path);

/*
 * Compares like strcmp, but numbers compare by value: f2 comes before f10. Unlike strverscmp, it
 * ignores leading zeros, so f09 comes before f010.
 */
int lk_natural_compare(const char *a, const char *b);

/* Returns the length of `name` without a FITS or SER extension, such as .fits.gz. */
size_t lk_stem_length(const char *name);
