#include "daemon/post/engine.h"

#include <stdlib.h>

#include "daemon/config/settings.h"
#include "daemon/pipeline/arena.h"
#include "daemon/pipeline/bayer.h"
#include "kernels/post/row_kernels/list.h"

typedef struct stage_workspaces {
    const lk_workspace_ops *ops;
    lk_post_params params;
    lk_workspace at[LK_MAX_SHAPES]; /* the most recently used first; an unused one is zeroed */
} stage_workspaces;

struct lk_engine {
    lk_engine_options options;
    lk_backend *backend;
    stage_workspaces stages[LK_STAGES];
    lk_arena buffers;    /* two halves: `plane` with `bayer_scratch`, and `second_plane` */
    float *device_plane; /* as large as one half */

    /* The arguments of the worker's task, which may outlast the call that started it. */
    struct {
        lk_stage stage;
        lk_post_params params;
        lk_shape shape;
        bool bayer;
        lk_workspace_task *task;
        lk_device_frames *block;
    } call;
};

lk_engine *lk_engine_new(const lk_engine_options *options, lk_error *error)
{
    lk_engine *self = lk_alloc_zeroed(sizeof *self, error);
    if (self)
        self->options = *options;
    return self;
}

static void free_workspace(const stage_workspaces *owner, lk_workspace *workspace)
{
    if (workspace->state)
        owner->ops->release(workspace->state);
    free(workspace->state);
    *workspace = (lk_workspace){0};
}

static void free_workspaces(stage_workspaces *self)
{
    for (int i = 0; i < LK_LENGTH(self->at); i++)
        free_workspace(self, &self->at[i]);
}

static void free_buffers(lk_engine *self)
{
    lk_arena_close(&self->buffers);
    if (self->device_plane)
        self->backend->ops->free(self->backend, self->device_plane);
}

void lk_engine_free(lk_engine *self)
{
    if (!self)
        return;
    if (self->backend) /* Waiting also makes the back end's GPU the current one of this thread. */
        self->backend->ops->wait(self->backend, &(lk_error){""});
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        free_workspaces(&self->stages[stage]);
    free_buffers(self);
    lk_backend_close(self->backend);
    free(self);
}

static bool run(lk_engine *self, lk_task_fn *task, lk_error *error)
{
    return lk_worker_run(self->options.worker, task, self, self->options.deadline, error);
}

/*
 * Runs a task that makes or frees kernels. On the CPU that takes FFTW's planner lock, which scoring
 * needs too, so the calling thread runs the task instead of the low-priority worker.
 */
static bool run_setup(lk_engine *self, lk_task_fn *task, lk_error *error)
{
    return self->options.choice == LK_CPU ? task(self, error) : run(self, task, error);
}

static bool open_backend(void *context, lk_error *error)
{
    lk_engine *self = context;
    const lk_backend_options options = {.choice = self->options.choice,
                                        .threads = self->options.threads,
                                        .background = true,
                                        .gpu = self->options.gpu};
    return self->backend || (self->backend = lk_backend_open(&options, error));
}

lk_backend *lk_engine_backend(lk_engine *self, lk_error *error)
{
    return run(self, open_backend, error) ? self->backend : NULL;
}

static bool reserve_buffers(lk_engine *self, const lk_workspace *workspace, lk_error *error)
{
    const size_t bytes = lk_format_bytes((lk_format){workspace->shape, LK_FLOAT32}) +
                         (workspace->bayer ? lk_bayer_scratch_bytes(workspace->shape) : 0);
    if (2 * bytes <= self->buffers.bytes)
        return true;
    lk_arena larger; /* If this fails, other stages keep the old buffers. */
    float *device_plane = lk_arena_open(&larger, self->backend, 2 * bytes, error)
                              ? self->backend->ops->alloc(self->backend, bytes, error)
                              : NULL;
    if (!device_plane) {
        lk_arena_close(&larger);
        return false;
    }
    free_buffers(self);
    self->buffers = larger;
    self->device_plane = device_plane;
    return true;
}

/* Moves the workspace for `shape` to the front. If there is none, the oldest one is emptied. */
static lk_workspace *move_to_front(stage_workspaces *self, lk_shape shape, bool bayer, int count)
{
    int place = 0;
    while (place < count - 1 && !lk_shape_equal(self->at[place].shape, shape))
        place++;
    if (!lk_shape_equal(self->at[place].shape, shape) || self->at[place].bayer != bayer)
        free_workspace(self, &self->at[place]);
    const lk_workspace found = self->at[place];
    memmove(self->at + 1, self->at, place * sizeof found);
    self->at[0] = found;
    return self->at;
}

static bool begin(void *context, lk_error *error)
{
    lk_engine *self = context;
    stage_workspaces *own = &self->stages[self->call.stage];
    if (!lk_settings_same_stage(&own->params, &self->call.params, self->call.stage)) {
        free_workspaces(own);
        own->params = self->call.params;
    }
    lk_workspace *workspace =
        move_to_front(own, self->call.shape, self->call.bayer, self->options.shapes);
    if (!workspace->state)
        *workspace = (lk_workspace){.backend = self->backend,
                                    .stage = self->call.stage,
                                    .params = &own->params,
                                    .shape = self->call.shape,
                                    .bayer = self->call.bayer,
                                    .state = lk_alloc_zeroed(own->ops->state_bytes, error)};
    return workspace->state && own->ops->reset(workspace, error) &&
           reserve_buffers(self, workspace, error);
}

bool lk_engine_begin(lk_engine *self, lk_stage stage, const lk_workspace_ops *ops,
                     const lk_post_params *params, lk_shape shape, bool bayer, lk_error *error)
{
    if (!lk_worker_is_free(self->options.worker, error))
        return false;
    self->stages[stage].ops = ops;
    self->call.stage = stage;
    self->call.params = *params;
    self->call.shape = shape;
    self->call.bayer = bayer;
    return run(self, open_backend, error) && run_setup(self, begin, error);
}

lk_workspace *lk_engine_workspace(lk_engine *self, lk_stage stage, lk_error *error)
{
    if (!lk_worker_is_free(self->options.worker, error))
        return NULL;
    lk_workspace *workspace = self->stages[stage].at;
    workspace->plane = (float *)self->buffers.memory;
    workspace->bayer_scratch = workspace->plane + lk_pixel_count(workspace->shape);
    workspace->second_plane = (float *)(self->buffers.memory + self->buffers.bytes / 2);
    workspace->device_plane = self->device_plane;
    return workspace;
}

static bool run_workspace_task(void *context, lk_error *error)
{
    lk_engine *self = context;
    lk_device_frames *block = self->call.block;
    const bool ok =
        self->call.task(self->stages[self->call.stage].at, error) &&
        (!block || block->is_valid || lk_fail(error, "the GPU failed while it held the burst"));
    lk_device_frames_release(block);
    return ok;
}

bool lk_engine_run(lk_engine *self, lk_stage stage, lk_workspace_task *task,
                   lk_device_frames *block, lk_error *error)
{
    if (!lk_engine_workspace(self, stage, error))
        return false;
    self->call.stage = stage;
    self->call.task = task;
    self->call.block = lk_device_frames_ref(block);
    return run(self, run_workspace_task, error);
}

static bool release(void *context, lk_error *error)
{
    lk_engine *self = context;
    (void)error;
    free_workspaces(&self->stages[self->call.stage]);
    return true;
}

void lk_engine_release(lk_engine *self, lk_stage stage)
{
    lk_error ignored;
    if (!self || !lk_worker_is_free(self->options.worker, &ignored))
        return;
    self->call.stage = stage;
    run_setup(self, release, &ignored);
}

lk_shape lk_workspace_kernel_shape(const lk_workspace *self)
{
    return self->bayer ? lk_bayer_plane_shape(self->shape) : self->shape;
}

static bool copy_plane(const lk_workspace *self, float *to, const float *from, lk_error *error)
{
    return self->backend->ops->copy(self->backend, to, from,
                                    lk_format_bytes((lk_format){self->shape, LK_FLOAT32}), error);
}

bool lk_workspace_load_to_device(const lk_workspace *self, lk_task_input input, lk_error *error)
{
    if (!input.resident.pixels)
        return copy_plane(self, self->device_plane, input.plane, error);
    /* It waits, since the raw frame is only borrowed for as long as the task runs. */
    return LK_RUN_KERNEL(self->backend, lk_copy_as_floats, self->shape, error, input.resident,
                         self->device_plane, self->shape.cols) &&
           self->backend->ops->wait(self->backend, error);
}

bool lk_workspace_load_to_host(const lk_workspace *self, lk_task_input input, lk_error *error)
{
    return !input.resident.pixels || (lk_workspace_load_to_device(self, input, error) &&
                                      copy_plane(self, input.plane, self->device_plane, error));
}
