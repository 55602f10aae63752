/*
 * Finds the shifts of stored frames whose manifest has none, by ranking them again, a frame at a
 * time. One thread at a time, which must not be one of low priority, since it plans FFTs.
 */
#pragma once

#include "daemon/pipeline/burst.h"
#include "daemon/post/frame_reader.h"

typedef struct lk_registration lk_registration;

/* Reads frame `number`, counted from 0, into `raw` as it is stored. */
typedef lk_source_result lk_registration_read(void *context, int number, void *raw,
                                              lk_error *error);

/* The pointers are borrowed. */
typedef struct lk_registration_options {
    lk_backend *backend;
    lk_calibration *calibration; /* or NULL */
    lk_format format;
    bool bayer;
    int count;
    lk_registration_read *read;
    void *context;
} lk_registration_options;

lk_registration *lk_registration_new(const lk_registration_options *options, lk_error *error);
/* Accepts NULL. */
void lk_registration_free(lk_registration *self);

/* Measures the next frame, and after the last places them all. After a failure it can only be
 * freed. */
bool lk_registration_step(lk_registration *self, lk_error *error);
bool lk_registration_is_done(const lk_registration *self);

lk_alignment lk_registration_result(const lk_registration *self, int number);
