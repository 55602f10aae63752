#include "daemon/post/engine.h"

#include <stdlib.h>

#include "daemon/config/settings.h"
#include "daemon/pipeline/warmup.h"
#include "kernels/post/denoiser.h"
#include "kernels/post/stacker.h"

/* A stage, ready for one shape. Zeroed, there is none. */
typedef struct tool {
    lk_shape shape;
    bool bayer; /* then these take one colour at a time */
    lk_denoiser *denoiser;
    lk_stacker *stackers[LK_COLOURS];
} tool;

typedef struct kit {
    lk_post_params post_params;
    tool tools[LK_MAX_SHAPES]; /* the most recently used first */
} kit;

/* All that an errand touches is in here, since the errand may outlast its caller. */
struct lk_engine {
    lk_engine_options options;
    lk_backend *backend;
    kit kits[LK_STAGES];
    float *plane;   /* for a mosaic, followed by room for two colours */
    float *partner; /* in the same allocation, after those */
    size_t plane_bytes;

    struct {
        lk_stage stage;
        lk_post_params post_params;
        lk_shape shape;
        bool bayer;
        lk_partner partner;
        lk_noise noise;
        lk_shift shift;
        lk_brightness brightness[LK_COLOURS];
    } call;
};

lk_engine *lk_engine_new(const lk_engine_options *options)
{
    lk_engine *self = calloc(1, sizeof *self);
    if (self)
        self->options = *options;
    return self;
}

static void free_tool(tool *self)
{
    lk_denoiser_free(self->denoiser);
    for (int i = 0; i < LK_COLOURS; i++)
        lk_stacker_free(self->stackers[i]);
    *self = (tool){0};
}

static void free_tools(kit *self)
{
    for (int i = 0; i < LK_LENGTH(self->tools); i++)
        free_tool(&self->tools[i]);
}

void lk_engine_free(lk_engine *self)
{
    if (!self)
        return;
    if (self->backend) /* which also makes its GPU the current one of this thread */
        self->backend->ops->wait(self->backend, &(lk_error){""});
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        free_tools(&self->kits[stage]);
    lk_backend_close(self->backend);
    free(self->plane);
    free(self);
}

static bool run(lk_engine *self, lk_task_fn *task, lk_error *error)
{
    return lk_worker_run(self->options.worker, task, self, self->options.deadline, error);
}

/* FFTW plans under a lock that scoring takes too, and which a lowly thread must not hold. */
static bool run_planning(lk_engine *self, lk_task_fn *task, lk_error *error)
{
    return self->options.choice == LK_CPU ? task(self, error) : run(self, task, error);
}

/* Whether `call` is the caller's to fill in. */
static bool is_free(lk_engine *self, lk_error *error)
{
    return lk_worker_is_free(self->options.worker, error);
}

static bool do_open(void *context, lk_error *error)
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
    return run(self, do_open, error) ? self->backend : NULL;
}

static int parts_of(const tool *self)
{
    return self->bayer ? LK_COLOURS : 1;
}

static lk_shape part_shape(const tool *self)
{
    return self->bayer ? lk_colour_shape(self->shape) : self->shape;
}

/* What the tool works on: a colour, or the plane itself. */
static float *part_of(const lk_engine *self, const tool *picked)
{
    return self->plane + (picked->bayer ? (size_t)picked->shape.rows * picked->shape.cols : 0);
}

static bool reserve_plane(lk_engine *self, const tool *picked, lk_error *error)
{
    const size_t bytes = lk_format_bytes((lk_format){picked->shape, LK_FLOAT32}) +
                         (picked->bayer ? lk_bayer_room_bytes(picked->shape) : 0);
    if (bytes <= self->plane_bytes)
        return true;
    float *larger = malloc(2 * bytes); /* first, since other stages still need the old one's room */
    if (!larger)
        return lk_fail_memory(error);
    free(self->plane);
    self->plane = larger;
    self->partner = larger + bytes / sizeof *larger;
    self->plane_bytes = bytes;
    return true;
}

/* Brings the tool for that shape to the front, or else an empty place. */
static tool *pick_tool(kit *self, lk_shape shape, int places)
{
    int at = 0;
    while (at < places - 1 && !lk_shape_equal(self->tools[at].shape, shape))
        at++;
    if (!lk_shape_equal(self->tools[at].shape, shape))
        free_tool(&self->tools[at]);
    const tool picked = self->tools[at];
    memmove(self->tools + 1, self->tools, at * sizeof(tool));
    self->tools[0] = picked;
    return self->tools;
}

/* Makes what the tool lacks, and has the rest forget the last burst. */
static bool ready_tool(tool *self, lk_backend *backend, lk_stage stage,
                       const lk_post_params *post_params, lk_error *error)
{
    if (stage != LK_STACK) {
        if (self->denoiser)
            lk_denoiser_forget(self->denoiser);
        else
            self->denoiser = lk_denoiser_new(backend, stage, post_params, part_shape(self), error);
        return self->denoiser != NULL;
    }
    for (int i = 0; i < parts_of(self); i++) {
        if (self->stackers[i])
            lk_stacker_forget(self->stackers[i]);
        else if (!(self->stackers[i] =
                       lk_stacker_new(backend, post_params, part_shape(self), error)))
            return false;
    }
    return true;
}

static bool do_begin(void *context, lk_error *error)
{
    lk_engine *self = context;
    const lk_stage stage = self->call.stage;
    const lk_shape shape = self->call.shape;
    kit *own = &self->kits[stage];
    if (!lk_settings_same_stage(&own->post_params, &self->call.post_params, stage)) {
        free_tools(own);
        own->post_params = self->call.post_params;
    }
    tool *picked = pick_tool(own, shape, self->options.shapes);
    if (picked->bayer != self->call.bayer)
        free_tool(picked);
    picked->shape = shape;
    picked->bayer = self->call.bayer;
    return ready_tool(picked, self->backend, stage, &own->post_params, error) &&
           reserve_plane(self, picked, error);
}

bool lk_engine_begin(lk_engine *self, lk_stage stage, const lk_post_params *post_params,
                     lk_shape shape, bool bayer, lk_error *error)
{
    if (!is_free(self, error))
        return false;
    self->call.stage = stage;
    self->call.post_params = *post_params;
    self->call.shape = shape;
    self->call.bayer = bayer;
    return run(self, do_open, error) && run_planning(self, do_begin, error);
}

float *lk_engine_plane(lk_engine *self, lk_error *error)
{
    return is_free(self, error) ? self->plane : NULL;
}

float *lk_engine_partner(lk_engine *self, lk_error *error)
{
    return is_free(self, error) ? self->partner : NULL;
}

static bool do_denoise(void *context, lk_error *error)
{
    lk_engine *self = context;
    const tool *picked = self->kits[self->call.stage].tools;
    const lk_partner partner = self->call.partner;
    lk_noise *noise = &self->call.noise;
    return picked->bayer
               ? lk_bayer_denoise(picked->denoiser, picked->shape, self->plane, partner,
                                  part_of(self, picked), noise, error)
               : lk_denoiser_run(picked->denoiser, self->plane, partner, self->plane, noise, error);
}

bool lk_engine_denoise(lk_engine *self, lk_stage stage, lk_partner partner, lk_noise *noise,
                       lk_error *error)
{
    if (!is_free(self, error))
        return false;
    self->call.stage = stage;
    self->call.partner = partner;
    self->call.noise = (lk_noise){0};
    if (!run(self, do_denoise, error))
        return false;
    *noise = self->call.noise;
    return true;
}

static bool do_stack(void *context, lk_error *error)
{
    lk_engine *self = context;
    const tool *picked = self->kits[LK_STACK].tools;
    float *part = part_of(self, picked);
    const double step = picked->bayer ? 2 : 1; /* between the pixels of a colour */
    const lk_shift shift = {self->call.shift.rows / step, self->call.shift.cols / step};
    for (int i = 0; i < parts_of(picked); i++) {
        if (picked->bayer)
            lk_colour_take(part, self->plane, picked->shape, i);
        if (!lk_stacker_add(picked->stackers[i], part, shift, self->call.brightness[i], error))
            return false;
    }
    return true;
}

bool lk_engine_stack(lk_engine *self, lk_shift shift, const lk_brightness brightness[LK_COLOURS],
                     lk_error *error)
{
    if (!is_free(self, error))
        return false;
    self->call.shift = shift;
    memcpy(self->call.brightness, brightness, sizeof self->call.brightness);
    return run(self, do_stack, error);
}

static bool do_finish(void *context, lk_error *error)
{
    lk_engine *self = context;
    const tool *picked = self->kits[LK_STACK].tools;
    float *part = part_of(self, picked);
    for (int i = 0; i < parts_of(picked); i++) {
        if (!lk_stacker_finish(picked->stackers[i], part, error))
            return false;
        if (picked->bayer)
            lk_colour_put(part, self->plane, picked->shape, i);
    }
    return true;
}

bool lk_engine_finish(lk_engine *self, lk_error *error)
{
    return run(self, do_finish, error);
}

bool lk_engine_warm_up(lk_engine *self, lk_stage stage, const lk_post_params *post_params,
                       lk_shape shape, lk_error *error)
{
    if (!lk_engine_begin(self, stage, post_params, shape, false, error))
        return false;
    lk_warmup_paint(self->plane, (lk_format){shape, LK_FLOAT32});
    if (stage != LK_STACK)
        return lk_engine_denoise(self, stage, (lk_partner){0}, &(lk_noise){0}, error);
    return lk_engine_stack(self, (lk_shift){0}, (lk_brightness[LK_COLOURS]){{1, 0}}, error) &&
           lk_engine_finish(self, error);
}

static bool do_release(void *context, lk_error *error)
{
    lk_engine *self = context;
    (void)error;
    free_tools(&self->kits[self->call.stage]);
    return true;
}

void lk_engine_release(lk_engine *self, lk_stage stage)
{
    lk_error ignored;
    if (!is_free(self, &ignored))
        return;
    self->call.stage = stage;
    run_planning(self, do_release, &ignored);
}
