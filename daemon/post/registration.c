#include "daemon/post/registration.h"

#include <stdlib.h>

#include "daemon/pipeline/bayer.h"
#include "daemon/pipeline/ranker.h"

struct lk_registration {
    lk_registration_options options;
    lk_ranker *ranker;
    lk_burst *burst; /* with one frame buffer, `pixels` */
    int next;        /* the number of the frame to measure next */
    int loaded;      /* the number of the frame in `pixels`, or -1 */
    bool has_load_failed;
    max_align_t pixels[];
};

/* The back end may still be reading the previous frame, so this waits for it first. */
static lk_load_result load(lk_registration *self, int number, lk_error *error)
{
    const lk_registration_options *options = &self->options;
    const lk_load_result result = options->backend->ops->wait(options->backend, error)
                                      ? options->read(options->context, number, self->pixels, error)
                                      : LK_LOAD_FAILED;
    self->loaded = result == LK_LOADED ? number : -1;
    if (result == LK_LOADED)
        lk_burst_make_cells(self->burst, number);
    return result;
}

/* The ranker asks for the frames a second time if it finds that the target is small. */
static bool load_for_ranker(void *context, int number, lk_error *error)
{
    lk_registration *self = context;
    self->has_load_failed |= self->loaded != number && load(self, number, error) != LK_LOADED;
    return !self->has_load_failed;
}

/* Any metric gives shifts. `clarity` uses most of a frame, but refuses one that is too small. */
static lk_metric metric_for(const lk_registration_options *options)
{
    const lk_format scored =
        options->bayer ? lk_bayer_cells_format(options->format) : options->format;
    const lk_score_params params = {.metric = LK_CLARITY};
    return lk_plan_init(&(lk_plan){0}, &params, scored.shape, &(lk_error){0}) ? LK_CLARITY
                                                                              : LK_GRADIENT;
}

lk_registration *lk_registration_new(const lk_registration_options *options, lk_error *error)
{
    const lk_frame like = {.format = options->format, .pixel_layout.bayer = options->bayer};
    const lk_channel_params params = {
        .scoring = {.metric = metric_for(options), .calibration = options->calibration}};
    lk_registration *self = lk_alloc_zeroed(sizeof *self + lk_burst_bytes(&like, 1), error);
    if (!self)
        return NULL;
    self->options = *options;
    self->loaded = -1;
    self->burst = lk_burst_new(&like, options->count, &params, self->pixels);
    if ((self->burst || lk_fail_memory(error)) &&
        (self->ranker = lk_ranker_new(&(lk_ranker_options){.backend = options->backend}, error))) {
        self->burst->capacity = 1;
        self->burst->loader = (lk_frame_loader){load_for_ranker, .context = self};
        lk_ranker_begin(self->ranker, self->burst);
        return self;
    }
    lk_registration_free(self);
    return NULL;
}

void lk_registration_free(lk_registration *self)
{
    if (!self)
        return;
    if (self->burst && self->burst->job) { /* Without frames, ranking ends at once. */
        for (int i = 0; i < self->burst->count; i++)
            self->burst->slots[i].verdict = LK_MISSING;
        lk_ranker_finish(self->ranker, self->burst);
    }
    lk_ranker_free(self->ranker);
    lk_burst_unref(self->burst);
    free(self);
}

bool lk_registration_step(lk_registration *self, lk_error *error)
{
    lk_burst *burst = self->burst;
    lk_backend *backend = self->options.backend;
    const int number = self->next++;
    const lk_load_result result = load(self, number, error);
    if (result == LK_LOAD_FAILED)
        return false;
    if (result == LK_LOADED) {
        burst->slots[number].verdict = LK_UNRANKED;
        burst->received++;
        lk_ranker_add_frame(self->ranker, burst, number);
    }
    if (lk_registration_is_done(self))
        lk_ranker_finish(self->ranker, burst);
    const bool failed = !burst->job && !burst->area.rows && burst->received > 0;
    /* Other stages use the back end between steps, so it must be idle. */
    return failed ? lk_fail(error, "its frames cannot be registered: %s", burst->error.text)
                  : backend->ops->wait(backend, error);
}

bool lk_registration_is_done(const lk_registration *self)
{
    return self->next == self->options.count;
}

lk_alignment lk_registration_result(const lk_registration *self, int number)
{
    return self->burst->slots[number].alignment;
}
