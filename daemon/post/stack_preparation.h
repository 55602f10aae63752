/*
 * Readies the good frames of one group for their stack: settles which go in and how far they are
 * moved, mends the sensor's defects, and measures each one's brightness. One thread at a time.
 */
#pragma once

#include "daemon/post/devices.h"
#include "daemon/post/frame_list.h"
#include "daemon/post/frame_reader.h"

typedef struct lk_stack_preparation lk_stack_preparation;

/* As lk_source_read, into `raw` as it is stored and into `plane` as calibrated floats. */
typedef lk_source_result lk_stack_preparation_read(void *context, const lk_frame_list_item *frame,
                                                   void *raw, float *plane, json_t **cards,
                                                   lk_error *error);

/* The pointers are borrowed. */
typedef struct lk_stack_preparation_options {
    lk_post_devices *devices;
    const json_t *manifest;
    lk_frame_list_item *frames; /* the best first */
    int count;
    lk_format format;
    bool bayer;
    int max_shift;
    lk_calibration *calibration; /* that `read` applies, or NULL */
    void *raw;                   /* room for a frame */
    lk_stack_preparation_read *read;
    void *context;
    json_t *warnings; /* an array, to add to */
} lk_stack_preparation_options;

/* NULL if out of memory. */
lk_stack_preparation *lk_stack_preparation_new(const lk_stack_preparation_options *options);
/* Accepts NULL. */
void lk_stack_preparation_free(lk_stack_preparation *self);

/*
 * Reads a frame or so, using `plane` as room. Once that has made it ready, each frame is either
 * `skipped` or has its `shift`. After a failure it can only be freed.
 */
bool lk_stack_preparation_prepare(lk_stack_preparation *self, float *plane, lk_error *error);
bool lk_stack_preparation_is_ready(const lk_stack_preparation *self);

/* Mends the frame that `plane` holds, and gives its brightness: of a mosaic, in each colour. */
bool lk_stack_preparation_fit(lk_stack_preparation *self, const lk_frame_list_item *frame,
                              float *plane, lk_brightness brightness[LK_COLOURS], lk_error *error);

/* For the finished stack; see lk_sensor_correction_restore. */
bool lk_stack_preparation_restore_areas(lk_stack_preparation *self, float *stack, lk_error *error);

/* The frame whose cards the stack takes, and those cards. NULL if no frame could be read. */
lk_frame_list_item *lk_stack_preparation_reference(const lk_stack_preparation *self,
                                                   const json_t **cards);
