/* From the paths on a command line to the files that they mean. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef struct lk_listing {
    char **paths;
    size_t count, capacity;
    bool failed; /* a folder had no such file, or memory ran out; that was logged */
} lk_listing;

/* Files stand for themselves and folders for their FITS and SER files, all in natural order. */
lk_listing lk_listing_make(char *const *given, int count);
void lk_listing_free(lk_listing *self);

/* Like strcmp, but numbers compare by value: f2 comes before f10. */
int lk_natural_compare(const char *a, const char *b);

/* The length of a file's name without the endings of such files, such as .fits.gz. */
size_t lk_stem_length(const char *name);
