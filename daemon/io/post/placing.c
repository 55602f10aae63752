#include "daemon/io/post/placing.h"

#include <stdlib.h>

#include "daemon/core/judge.h"
#include "daemon/core/mosaic.h"

struct lk_placing {
    lk_placing_options options;
    lk_judge *judge;
    lk_burst *burst; /* with room for one frame */
    void *pixels;
    int next, loaded; /* numbers of frames; the second is -1 for none */
    bool unreadable;
};

static lk_source_result load(lk_placing *self, int number, lk_error *error)
{
    const lk_placing_options *options = &self->options;
    const lk_source_result result =
        options->backend->ops->wait(options->backend, error)
            ? options->read(options->context, number, self->pixels, error)
            : LK_UNREADABLE;
    self->loaded = result == LK_READ ? number : -1;
    if (result == LK_READ)
        lk_burst_make_cells(self->burst, number);
    return result;
}

/* The ranker asks for the frames a second time if it finds that the target is small. */
static bool bring(void *context, int number, lk_error *error)
{
    lk_placing *self = context;
    self->unreadable |= self->loaded != number && load(self, number, error) != LK_READ;
    return !self->unreadable;
}

/* Any metric gives shifts. The default one looks at the most of a frame, but needs room for that.
 */
static lk_metric metric_for(const lk_placing_options *options)
{
    const lk_format scored = options->mosaic ? lk_cells_format(options->format) : options->format;
    const lk_recipe recipe = {.metric = LK_CLARITY};
    return lk_plan_init(&(lk_plan){0}, &recipe, scored.shape, &(lk_error){0}) ? LK_CLARITY
                                                                              : LK_GRADIENT;
}

lk_placing *lk_placing_new(const lk_placing_options *options, lk_error *error)
{
    const lk_frame like = {.format = options->format, .raster.mosaic = options->mosaic};
    const lk_rules rules = {
        .recipe = {.metric = metric_for(options), .calibration = options->calibration}};
    lk_placing *self = malloc(sizeof *self);
    if (self)
        *self = (lk_placing){*options, .pixels = malloc(lk_burst_bytes(&like, 1)), .loaded = -1};
    if (!self || !self->pixels ||
        !(self->burst = lk_burst_new(&like, options->count, &rules, self->pixels))) {
        lk_error_set(error, "out of memory");
    } else if ((self->judge =
                    lk_judge_new(&(lk_judge_options){.backend = options->backend}, error))) {
        self->burst->room = 1;
        self->burst->supply = (lk_supply){bring, self};
        lk_judge_begin(self->judge, self->burst);
        return self;
    }
    lk_placing_free(self);
    return NULL;
}

void lk_placing_free(lk_placing *self)
{
    if (!self)
        return;
    if (self->judge && self->burst->job) { /* cut short: with no frames, it ends at once */
        for (int i = 0; i < self->burst->count; i++)
            self->burst->slots[i].verdict = LK_MISSING;
        lk_judge_finish(self->judge, self->burst);
    }
    lk_judge_free(self->judge);
    lk_burst_free(self->burst);
    free(self->pixels);
    free(self);
}

bool lk_placing_step(lk_placing *self, lk_error *error)
{
    lk_burst *burst = self->burst;
    lk_backend *backend = self->options.backend;
    const int number = self->next++;
    const lk_source_result result = load(self, number, error);
    if (result == LK_UNREADABLE)
        return false;
    if (result == LK_READ) {
        burst->slots[number].verdict = LK_UNRANKED;
        burst->received++;
        lk_judge_frame(self->judge, burst, number);
    }
    if (lk_placing_is_done(self))
        lk_judge_finish(self->judge, burst);
    const bool failed = !burst->job && !burst->area.rows && burst->received > 0;
    /* Other stages use the back end between steps. */
    return failed ? lk_fail(error, "its frames cannot be registered: %s", burst->trouble.text)
                  : backend->ops->wait(backend, error);
}

bool lk_placing_is_done(const lk_placing *self)
{
    return self->next == self->options.count;
}

lk_alignment lk_placing_result(const lk_placing *self, int number)
{
    return self->burst->slots[number].alignment;
}
