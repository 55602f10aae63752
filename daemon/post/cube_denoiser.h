/*
 * Denoises the planes of a reader one after another, with no archive, for `lucky denoise` and the
 * Python package. Neighbouring planes are registered, so that the detail which they share is not
 * taken for noise. One thread at a time may use it.
 */
#pragma once

#include "daemon/archive/stored_frames.h"
#include "daemon/device/device.h"
#include "daemon/formats/reader.h"
#include "kernels/post/denoiser.h"

/* Planes are registered in batches of this many, which bounds the memory. */
enum { LK_BATCH_PLANES = 64 };

/* The caller sets the members up to `kept`, which are borrowed, and only reads the others. */
typedef struct lk_cube_denoiser {
    const char *name; /* of the input, for messages */
    lk_stage method;
    const lk_post_params *post_params;
    lk_reader *reader;
    /* Without a `reader`, the planes are these frames of a stored burst. */
    lk_stored_frames *stored;
    const lk_kept_frames *kept;

    lk_backend *backend;
    lk_denoiser *denoiser;
    int planes;
    int unchanged; /* planes in which no noise was found */
    bool bayer;

    /* The batch of planes that was registered last. */
    int batch_first, batch_end;
    lk_alignment alignments[LK_BATCH_PLANES];
    /* A plane without a known shift is denoised only if it matches its partner (precheck.h). */
    bool needs_partners;

    /* The plane that is being denoised. */
    lk_frame frame;
    void *raw;
    float *pixels;
    float *partner; /* for the noise estimate; NULL with one plane, or if the noise is given */
    float *colours; /* scratch memory for denoising a Bayer frame */
    lk_noise noise;
} lk_cube_denoiser;

/* Examines the first plane and allocates host memory. `lk_cube_denoiser_close` must follow. */
bool lk_cube_denoiser_open(lk_cube_denoiser *self, lk_error *error);
/* Call it before the device is closed. */
void lk_cube_denoiser_close(lk_cube_denoiser *self);

/* An `lk_device_prepare` whose `context` is an open `lk_cube_denoiser`. */
bool lk_cube_denoiser_prepare(const lk_device *device, void *context, lk_error *error);

/* Denoises plane `number` into `pixels`, and sets `frame` and `noise`. Take the planes in order. */
bool lk_cube_denoiser_run(lk_cube_denoiser *self, int number, lk_error *error);

/* Warns of the planes that were left unchanged, if there are any. */
void lk_cube_denoiser_log_unchanged(const lk_cube_denoiser *self);
