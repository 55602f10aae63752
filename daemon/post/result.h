/*
 * What one post-stage has made of one burst, and the `processed` event and log lines that report
 * it. A result belongs to its job, and only the job's thread may use it.
 */
#pragma once

#include "daemon/archive/layout.h"
#include "daemon/archive/manifest.h"
#include "daemon/device/failover.h"

/* One input frame of a stage. */
typedef struct lk_post_frame {
    const lk_manifest_frame *entry;
    bool is_used;      /* It has gone into a product. */
    bool has_product;  /* Its product is on disk. For a group's product, one frame says so. */
    bool is_reference; /* The other frames of its group were moved onto it. */
    bool is_placed;    /* Its `shift` is known. */
    lk_shift shift;    /* from its group's product, in pixels */
    char *skip_reason; /* why it was left out, or NULL; it does not count if `is_used` is set */
    bool is_corrupt;   /* Its file is gone, is damaged or does not suit the calibration. */
    bool is_intact;    /* It was left out by choice, which deserves a warning but no alarm. */
} lk_post_frame;

typedef struct lk_post_result {
    lk_stage stage;
    bool combines_frames; /* There is a product for each group, instead of for each frame. */
    const lk_manifest *manifest;
    const lk_layout
        *layout; /* NULL if the burst is in no archive, and its products have no paths */
    lk_burst_address address;

    lk_post_frame *frames; /* group after group, and in each group the best first */
    int frame_count;
    int frames_done;     /* The job is complete when this reaches `frame_count`. */
    int frames_computed; /* by the kernels; a frame that the CPU does again counts twice */
    int products_written;

    lk_failover_attempt device; /* where the frames are computed, and why */
    json_t *warnings;           /* an array of strings; see `lk_warn` */
} lk_post_result;

/* Leaves `frame` out, with a copy of `reason`. Fails only for lack of memory. */
bool lk_post_frame_skip(lk_post_frame *frame, const char *reason, lk_error *error);

/* The `number` that `lk_layout_product` takes for the product that `frame` goes into. */
int lk_post_result_product_number(const lk_post_result *self, const lk_post_frame *frame);
lk_path lk_post_result_product_path(const lk_post_result *self, const lk_post_frame *frame);

/* Counts the products on disk, including those that an earlier job wrote. */
int lk_post_result_product_count(const lk_post_result *self);

/* Fails, with a message for the operator, if a frame was left out for a fault of a file. */
bool lk_post_result_check_skipped(const lk_post_result *self, lk_error *error);

/* Returns the `processed` event that docs/reference/events.md defines, or NULL if out of memory. */
json_t *lk_post_result_event(const lk_post_result *self);

/* Logs how many products there are, and where. There must be at least one. */
void lk_post_result_log(const lk_post_result *self);
void lk_post_result_log_warnings(const lk_post_result *self);
