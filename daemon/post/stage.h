/*
 * What a post-stage implements (`lk_stage_ops`), and what it has to work with (`lk_stage_context`).
 *
 * A stage is one file, NAME_stage.c, and one line in the table of job.c. It also needs a name in
 * `lk_stage`, and `lk_layout_product` must know where its products go. The stage reads frames, runs
 * its kernels and writes products through the functions below. The job does the rest: it goes
 * through the groups, moves to the CPU if the GPU fails, and reports the result.
 *
 * A stage's functions run on the job's thread, which has normal priority because it takes locks
 * that ranking needs. They must give work on pixels to `lk_stage_run` or `lk_stage_run_on_cpu`.
 */
#pragma once

#include "daemon/archive/burst_loader.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/post/devices.h"
#include "daemon/post/products.h"
#include "daemon/post/result.h"

typedef struct lk_stage_context lk_stage_context;

/* Which stage is to process which burst, and with what. A job borrows whatever it does not copy. */
typedef struct lk_post_request {
    lk_stage stage;
    const lk_post_params *post_params; /* copied when the job opens */
    const lk_channel_params *params;   /* copied when the job opens; for the calibration */
    lk_post_devices *devices;
    lk_burst_cache *cache; /* or NULL */
    bool is_cache_stable;  /* Nothing waits for a cached burst's memory, so a job may work in it. */

    const lk_layout *layout; /* from `lk_products_open`; or NULL, with `save` */
    lk_burst_address address;
    lk_manifest *manifest; /* The job takes a reference. */

    /* The job calls this before it writes a product of `bytes`. It may wait, or refuse. */
    bool (*may_write)(void *context, lk_stage stage, int64_t bytes, lk_error *error);
    /* For a burst that is only in `cache`, and in no archive: takes the product of `group`. */
    bool (*save)(void *context, const lk_product *product, int group, lk_error *error);
    /* Unless it is NULL, the job calls this with the pixels of each group's product. */
    void (*on_product)(void *context, const lk_stage_context *stage, const float *pixels);
    void *context;
} lk_post_request;

typedef struct lk_stage_ops lk_stage_ops;

/*
 * The most products that a job writes at once. With fewer, the disk idles while each sync waits for
 * the file system's journal. Storing a burst may have to wait for all of them.
 */
enum { LK_MAX_PENDING_PRODUCTS = 8 };

typedef struct lk_pending_product {
    lk_product_write write;
    lk_post_frame *frame;
} lk_pending_product;

/* The job fills this in. A stage changes only the group's `frames`, and the result's `warnings`. */
struct lk_stage_context {
    const lk_stage_ops *ops;
    lk_post_request request;
    /* Its `params` have the calibration that the stage is to apply, or none. */
    const lk_burst *burst;
    /* That calibration also multiplies by `scale` (pixel_range.h), which writing a product undoes.
     */
    float scale;
    lk_calibration *unscaled_calibration; /* with a reference held; or NULL */
    float stray_level;                    /* of the group's raw frames, as in lk_frame_set */
    bool bayer; /* The frames are Bayer frames of at least one whole cell. */
    lk_post_result result;

    /* The current group. */
    lk_post_frame *frames; /* a part of `result.frames`, the best first */
    int frame_count;
    void *group;        /* the stage's own state, zeroed at first */
    bool has_workspace; /* The workspace has been reset for this group. */
    bool is_finishing;  /* `step` is done with the group's last frame. */

    lk_device_frames *block; /* GPU frames borrowed for the next task; or NULL */
    /* Product number n of the job lies at n % LK_MAX_PENDING_PRODUCTS while it is written. */
    lk_pending_product pending[LK_MAX_PENDING_PRODUCTS];
    int products_begun, products_ended;
};

typedef enum lk_step_result {
    LK_STEP_DONE,          /* The frame was used or skipped. */
    LK_STEP_AGAIN,         /* The step only made preparations, so call it again for this frame. */
    LK_STEP_FAILED,        /* The job fails, and the burst stays in the backlog. */
    LK_STEP_ENGINE_FAILED, /* On the GPU, the job starts the group again on the CPU. */
} lk_step_result;

struct lk_stage_ops {
    const char *product_name; /* for messages, if it combines frames */
    bool is_calibrated;    /* It applies the dark, flat and mask, so the frames must suit them. */
    bool takes_bad_frames; /* They follow the good ones, in each group that has any of those. */
    bool places_frames;    /* It also takes the frames that registration could not place. */
    lk_workspace_ops workspace;

    size_t group_bytes; /* the size of the context's `group` */
    /* Processes the next frame of the group. Other stages wait, so it should do little more. */
    lk_step_result (*step)(lk_stage_context *context, lk_post_frame *frame, lk_error *error);
    /* Follows the group's last frame. It may be NULL, and is called again on LK_STEP_AGAIN. */
    lk_step_result (*finish_group)(lk_stage_context *context, lk_error *error);
    /* Frees what `group` points to, whether or not the group was finished. It may be NULL. */
    void (*release_group)(void *group);
};

extern const lk_stage_ops lk_denoise_stage, lk_stack_stage, lk_reconstruct_stage;

/*
 * Loads a frame into `burst`, and converts it to floats in `plane` unless that is NULL. A frame
 * that is corrupt gets its `skip_reason`, and is not read again.
 */
lk_load_result lk_stage_read(lk_stage_context *self, lk_post_frame *frame, float *plane,
                             lk_error *error);

/*
 * Reads a frame for the next task of this step, like `lk_stage_read` with `input->plane`. But if
 * the frame is still on the GPU from its ranking, this only sets `input->resident`, and touches no
 * pixel.
 */
lk_load_result lk_stage_read_input(lk_stage_context *self, lk_post_frame *frame,
                                   lk_task_input *input, lk_error *error);

/*
 * Releases the `block` that `lk_stage_read_input` borrowed. `lk_stage_run` calls this, and so does
 * the job after each step.
 */
void lk_stage_release_block(lk_stage_context *self);

/*
 * Works like `lk_stage_read`, but opens no file while the burst is cached. It copies the frame's
 * pixels to `raw` as they are, unless that is NULL, and adds the frame to `exposures`.
 */
lk_load_result lk_stage_read_raw(lk_stage_context *self, lk_post_frame *frame, void *raw,
                                 lk_exposures *exposures, lk_error *error);

/* Returns the cards of `frame`, which was read last, as a new object, or NULL. */
json_t *lk_stage_cards(const lk_stage_context *self, const lk_post_frame *frame, lk_error *error);

/*
 * Returns the stage's workspace, valid for the current step. The first call for a group resets it.
 * If this fails with NULL, or if `lk_stage_run` fails, the step returns LK_STEP_ENGINE_FAILED.
 */
lk_workspace *lk_stage_workspace(lk_stage_context *self, lk_error *error);

/* Runs kernels on the job's back end. `frame_count` is how many frames they process. */
bool lk_stage_run(lk_stage_context *self, lk_workspace_task *task, int frame_count,
                  lk_error *error);

/* Runs `task` on the low-priority worker, and waits for it without a deadline. */
bool lk_stage_run_on_cpu(const lk_stage_context *self, lk_task_fn *task, void *context,
                         lk_error *error);

/* Whether any file is where the product of `frame`, or of its group, belongs. */
bool lk_stage_product_exists(const lk_stage_context *self, const lk_post_frame *frame);

/*
 * Accepts the existing file as the product of `frame`. If it was made from other frames, such as
 * those of an earlier burst with this name, `frame` is skipped. Fails only for lack of memory.
 */
bool lk_stage_accept_product(const lk_stage_context *self, lk_post_frame *frame, lk_error *error);

/*
 * Starts to write `pixels` as the product of `frame`, after ending the oldest product if too many
 * are pending. Takes `cards` over, and accepts NULL as a sign that memory ran out.
 */
bool lk_stage_begin_product(lk_stage_context *self, lk_post_frame *frame, const float *pixels,
                            json_t *cards, lk_error *error);

/* Waits until only the latest `max_borrowed` products that were begun need their pixels. */
void lk_stage_release_pixels(lk_stage_context *self, int max_borrowed);

/*
 * Renames the oldest pending products to their final paths once they are on the disk. It waits
 * until at most `max_pending` are left. If one fails, none is left. The job ends all before it
 * leaves a group.
 */
bool lk_stage_end_products(lk_stage_context *self, int max_pending, lk_error *error);

/* Makes the names of the current group's products durable. None may be pending. */
bool lk_stage_sync_products(const lk_stage_context *self, lk_error *error);

/*
 * Divides `pixels` by `scale`. Then it begins the product of `frame`'s group and ends it, or gives
 * it to the request's `save`.
 */
bool lk_stage_write_product(lk_stage_context *self, lk_post_frame *frame, float *pixels,
                            json_t *cards, lk_error *error);
