/*
 * Finds the shifts of stored frames whose manifest has none, by ranking them again, a frame at a
 * time. One thread at a time, which must not be one of low priority, since it plans FFTs.
 */
#pragma once

#include "daemon/core/burst.h"
#include "daemon/io/post/source.h"

typedef struct lk_placing lk_placing;

/* Reads frame `number`, counted from 0, into `raw` as it is stored. */
typedef lk_source_result lk_placing_read(void *context, int number, void *raw, lk_error *error);

/* The pointers are borrowed. */
typedef struct lk_placing_options {
    lk_backend *backend;
    lk_calibration *calibration; /* or NULL */
    lk_format format;
    bool mosaic;
    int count;
    lk_placing_read *read;
    void *context;
} lk_placing_options;

lk_placing *lk_placing_new(const lk_placing_options *options, lk_error *error);
/* Accepts NULL. */
void lk_placing_free(lk_placing *self);

/* Measures the next frame, and after the last places them all. After a failure it can only be
 * freed. */
bool lk_placing_step(lk_placing *self, lk_error *error);
bool lk_placing_is_done(const lk_placing *self);

lk_alignment lk_placing_result(const lk_placing *self, int number);
