#include "daemon/post/engine.h"

#include <stdlib.h>

#include "daemon/config/settings.h"
#include "daemon/pipeline/bayer.h"

typedef struct stage_workspaces {
    const lk_workspace_ops *ops;
    lk_post_params params;
    lk_workspace at[LK_MAX_SHAPES]; /* the most recently used first; an unused one is zeroed */
} stage_workspaces;

struct lk_engine {
    lk_engine_options options;
    lk_backend *backend;
    stage_workspaces stages[LK_STAGES];
    float *buffers; /* two halves: `plane` with `bayer_scratch`, and `second_plane` */
    size_t half_bytes;

    /* The arguments of the worker's task, which may outlast the call that started it. */
    struct {
        lk_stage stage;
        lk_post_params params;
        lk_shape shape;
        bool bayer;
        lk_workspace_task *task;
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

void lk_engine_free(lk_engine *self)
{
    if (!self)
        return;
    if (self->backend) /* Waiting also makes the back end's GPU the current one of this thread. */
        self->backend->ops->wait(self->backend, &(lk_error){""});
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        free_workspaces(&self->stages[stage]);
    lk_backend_close(self->backend);
    free(self->buffers);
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
    if (bytes <= self->half_bytes)
        return true;
    float *larger = malloc(2 * bytes); /* If this fails, other stages keep the old buffers. */
    if (!larger)
        return lk_fail_memory(error);
    free(self->buffers);
    self->buffers = larger;
    self->half_bytes = bytes;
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
    workspace->plane = self->buffers;
    workspace->bayer_scratch =
        self->buffers + (size_t)workspace->shape.rows * workspace->shape.cols;
    workspace->second_plane = self->buffers + self->half_bytes / sizeof(float);
    return workspace;
}

static bool run_workspace_task(void *context, lk_error *error)
{
    lk_engine *self = context;
    return self->call.task(self->stages[self->call.stage].at, error);
}

bool lk_engine_run(lk_engine *self, lk_stage stage, lk_workspace_task *task, lk_error *error)
{
    if (!lk_engine_workspace(self, stage, error))
        return false;
    self->call.stage = stage;
    self->call.task = task;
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
