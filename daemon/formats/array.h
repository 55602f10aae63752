/*
 * Reads frames that are already in memory, at any strides, alignment and byte order, as numpy holds
 * them. It never writes to them. reader.h makes them look like a file's. One thread at a time may
 * use a reader.
 */
#pragma once

#include "daemon/formats/file_info.h"

/* tools/python/luckyd/_library.py mirrors these two structures. */
typedef struct lk_array_frame {
    const char *pixels;               /* the first pixel of the first row */
    ptrdiff_t row_stride, col_stride; /* in bytes; either may be negative or 0 */
    bool is_swapped;                  /* its byte order is not the host's */
    const char *cards;                /* JSON as a sender gives it; frames may share the text */
} lk_array_frame;

typedef struct lk_array {
    lk_format format;
    int count; /* at least 1 */
    const lk_array_frame *frames;
} lk_array;

typedef struct lk_array_reader lk_array_reader;

/* Borrows `array`. Returns NULL on failure. */
lk_array_reader *lk_array_open(const lk_array *array, lk_error *error);
/* `self` may be NULL. */
void lk_array_close(lk_array_reader *self);

lk_file_info lk_array_file_info(const lk_array_reader *self);

/* Whether there are three frames and no CTYPE3 card, so that they may be a picture's colours. */
bool lk_array_may_be_rgb(const lk_array_reader *self);

/* Works like `lk_reader_read`. */
bool lk_array_read(lk_array_reader *self, int64_t number, void *pixels, lk_frame *frame,
                   lk_error *error);
