/*
 * Readies the good frames of one group for their stack: settles which go in and how far they are
 * moved, mends the sensor's defects, and measures each one's brightness. One thread at a time.
 */
#pragma once

#include "daemon/io/post/roll.h"
#include "daemon/io/post/source.h"
#include "daemon/io/post/workshop.h"

typedef struct lk_stacking lk_stacking;

/* As lk_source_read, into `raw` as it is stored and into `plane` as calibrated floats. */
typedef lk_source_result lk_stacking_read(void *context, const lk_roll_item *frame, void *raw,
                                          float *plane, json_t **cards, lk_error *error);

/* The pointers are borrowed. */
typedef struct lk_stacking_options {
    lk_workshop *workshop;
    const json_t *manifest;
    lk_roll_item *frames; /* the best first */
    int count;
    lk_format format;
    bool mosaic;
    int max_shift;
    lk_calibration *calibration; /* that `read` applies, or NULL */
    void *raw;                   /* room for a frame */
    lk_stacking_read *read;
    void *context;
    json_t *warnings; /* an array, to add to */
} lk_stacking_options;

/* NULL if out of memory. */
lk_stacking *lk_stacking_new(const lk_stacking_options *options);
/* Accepts NULL. */
void lk_stacking_free(lk_stacking *self);

/*
 * Reads a frame or so, using `plane` as room. Once that has made it ready, each frame is either
 * `skipped` or has its `shift`. After a failure it can only be freed.
 */
bool lk_stacking_prepare(lk_stacking *self, float *plane, lk_error *error);
bool lk_stacking_is_ready(const lk_stacking *self);

/* Mends the frame that `plane` holds, and gives its brightness: of a mosaic, in each colour. */
bool lk_stacking_fit(lk_stacking *self, const lk_roll_item *frame, float *plane,
                     lk_brightness brightness[LK_COLOURS], lk_error *error);

/* For the finished stack; see lk_mending_restore. */
bool lk_stacking_restore_areas(lk_stacking *self, float *stack, lk_error *error);

/* The frame whose cards the stack takes, and those cards. NULL if no frame could be read. */
lk_roll_item *lk_stacking_reference(const lk_stacking *self, const json_t **cards);
