/*
 * Finds the shifts of frames that have none on record, by ranking them again a frame at a time. The
 * stack needs this for a manifest from luckyd's first release, which recorded no shifts, and `lucky
 * denoise` for a cube. One thread at a time may use a registration. That thread takes FFTW's
 * planner lock, which scoring needs too, so it must not have a low priority.
 */
#pragma once

#include "daemon/archive/burst_loader.h"

typedef struct lk_registration lk_registration;

/* Reads frame `number`, counted from 0, into `raw` in the options' `format`. */
typedef lk_load_result lk_registration_read(void *context, int number, void *raw, lk_error *error);

/* The registration borrows what these point to. */
typedef struct lk_registration_options {
    lk_backend *backend;
    lk_calibration *calibration; /* or NULL */
    lk_format format;
    bool bayer;
    int count; /* of frames */
    lk_registration_read *read;
    void *context; /* for `read` */
} lk_registration_options;

lk_registration *lk_registration_new(const lk_registration_options *options, lk_error *error);
/* Accepts NULL. */
void lk_registration_free(lk_registration *self);

/*
 * Measures the next frame, unless it is corrupt. After the last frame it finds all the shifts.
 * After a failure the registration can only be freed.
 */
bool lk_registration_step(lk_registration *self, lk_error *error);
bool lk_registration_is_done(const lk_registration *self);

/* The shift of frame `number`, once the registration is done. */
lk_alignment lk_registration_result(const lk_registration *self, int number);
