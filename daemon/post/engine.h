/*
 * Runs the post-stages' kernels on one back end, through a worker with a deadline. The back end
 * opens when it is first needed. Kernels are slow to set up, so the engine keeps a workspace for
 * each stage and frame shape from burst to burst. Each stage works on one burst at a time, and the
 * stages may take turns frame by frame. One thread at a time may use an engine.
 */
#pragma once

#include "daemon/device/device_pool.h"
#include "daemon/util/worker.h"
#include "kernels/base/backend.h"

typedef struct lk_engine lk_engine;

typedef struct lk_engine_options {
    lk_backend_choice choice; /* LK_CPU or LK_CUDA */
    int gpu;                  /* the GPU's number, with LK_CUDA */
    int threads;
    int shapes;        /* how many workspaces each stage keeps, up to LK_MAX_SHAPES */
    lk_worker *worker; /* borrowed; NULL runs the kernels on the calling thread */
    lk_deadline deadline;
} lk_engine_options;

/*
 * What one stage's kernels work with, for frames of one shape. The engine owns it. A task that
 * misses its deadline runs on after its caller has gone, so it must touch nothing else: its
 * arguments and results go in `state`.
 */
typedef struct lk_workspace {
    lk_backend *backend;
    lk_stage stage;
    const lk_post_params *params;
    lk_shape shape;
    bool bayer;  /* Kernels then take one colour at a time. */
    void *state; /* the stage's own, zeroed at first */

    /*
     * All stages share these buffers, so their contents last for only one step of a job. The first
     * three are in pinned host memory.
     */
    float *plane;         /* a frame: the input of a task, and then its result */
    float *second_plane;  /* another frame */
    float *bayer_scratch; /* `lk_bayer_scratch_bytes` of memory, if `bayer` is set */
    float *device_plane;  /* a frame in the back end's memory */
} lk_workspace;

/* A frame that a task is to work on. `lk_stage_read_input` finds out where it is. */
typedef struct lk_task_input {
    float *plane; /* in host memory */
    lk_view
        resident; /* If this has pixels, they are the raw frame on the GPU, and `plane` lacks it. */
} lk_task_input;

/* For a task: puts the frame in `device_plane`, as floats. */
bool lk_workspace_load_to_device(const lk_workspace *self, lk_task_input input, lk_error *error);

/* For a task: makes sure that the frame is in its `plane`. This may overwrite `device_plane`. */
bool lk_workspace_load_to_host(const lk_workspace *self, lk_task_input input, lk_error *error);

typedef bool lk_workspace_task(lk_workspace *workspace, lk_error *error);

/* How a stage manages the `state` of its workspaces. */
typedef struct lk_workspace_ops {
    size_t state_bytes;
    /* Sets up the kernels that `state` lacks, and makes the others forget the previous frames. */
    lk_workspace_task *reset;
    /* Frees the kernels in `state`. It must cope with a `reset` that failed half way. */
    void (*release)(void *state);
    /* Runs every kernel once on `plane`, so that the first real burst finds them loaded. */
    lk_workspace_task *warm_up;
} lk_workspace_ops;

lk_engine *lk_engine_new(const lk_engine_options *options, lk_error *error);
/* The worker must not be stuck. Accepts NULL. */
void lk_engine_free(lk_engine *self);

/* Returns the back end, valid until the engine's next call, or NULL. Opens it if need be. */
lk_backend *lk_engine_backend(lk_engine *self, lk_error *error);

/*
 * Makes the workspace for these frames the current one of `stage`, and resets it. After any call of
 * the engine has failed, the stage must begin again.
 */
bool lk_engine_begin(lk_engine *self, lk_stage stage, const lk_workspace_ops *ops,
                     const lk_post_params *params, lk_shape shape, bool bayer, lk_error *error);

/*
 * Returns the current workspace of a stage that has begun, valid until any stage begins again.
 * Fails with NULL if the worker is stuck, since its task may still be using the workspace.
 */
lk_workspace *lk_engine_workspace(lk_engine *self, lk_stage stage, lk_error *error);

/*
 * Runs `task` on the worker, with the current workspace of `stage`. `block` is NULL, or has frames
 * that the task reads. It then stays borrowed until the task ends, even after its deadline.
 */
bool lk_engine_run(lk_engine *self, lk_stage stage, lk_workspace_task *task,
                   lk_device_frames *block, lk_error *error);

/* Frees the workspaces of `stage`, unless the worker is stuck. Accepts NULL. */
void lk_engine_release(lk_engine *self, lk_stage stage);

/* The shape that the kernels see: that of the frame, or of one colour of a Bayer frame. */
lk_shape lk_workspace_kernel_shape(const lk_workspace *self);
