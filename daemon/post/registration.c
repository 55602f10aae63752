#include "daemon/post/registration.h"

#include <stdlib.h>

#include "daemon/pipeline/bayer.h"
#include "daemon/pipeline/ranker.h"

struct lk_registration {
    lk_registration_options options;
    lk_ranker *judge;
    lk_burst *burst; /* with room for one frame */
    void *pixels;
    int next, loaded; /* numbers of frames; the second is -1 for none */
    bool unreadable;
};

static lk_source_result load(lk_registration *self, int number, lk_error *error)
{
    const lk_registration_options *options = &self->options;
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
    lk_registration *self = context;
    self->unreadable |= self->loaded != number && load(self, number, error) != LK_READ;
    return !self->unreadable;
}

/* Any metric gives shifts. The default one looks at the most of a frame, but needs room for that.
 */
static lk_metric metric_for(const lk_registration_options *options)
{
    const lk_format scored = options->bayer ? lk_cells_format(options->format) : options->format;
    const lk_score_params post_params = {.metric = LK_CLARITY};
    return lk_plan_init(&(lk_plan){0}, &post_params, scored.shape, &(lk_error){0}) ? LK_CLARITY
                                                                                   : LK_GRADIENT;
}

lk_registration *lk_registration_new(const lk_registration_options *options, lk_error *error)
{
    const lk_frame like = {.format = options->format, .raster.bayer = options->bayer};
    const lk_channel_params params = {
        .scoring = {.metric = metric_for(options), .calibration = options->calibration}};
    lk_registration *self = malloc(sizeof *self);
    if (self)
        *self =
            (lk_registration){*options, .pixels = malloc(lk_burst_bytes(&like, 1)), .loaded = -1};
    if (!self || !self->pixels ||
        !(self->burst = lk_burst_new(&like, options->count, &params, self->pixels))) {
        lk_error_set(error, "out of memory");
    } else if ((self->judge =
                    lk_ranker_new(&(lk_ranker_options){.backend = options->backend}, error))) {
        self->burst->room = 1;
        self->burst->supply = (lk_supply){bring, self};
        lk_ranker_begin(self->judge, self->burst);
        return self;
    }
    lk_registration_free(self);
    return NULL;
}

void lk_registration_free(lk_registration *self)
{
    if (!self)
        return;
    if (self->judge && self->burst->job) { /* cut short: with no frames, it ends at once */
        for (int i = 0; i < self->burst->count; i++)
            self->burst->slots[i].verdict = LK_MISSING;
        lk_ranker_finish(self->judge, self->burst);
    }
    lk_ranker_free(self->judge);
    lk_burst_free(self->burst);
    free(self->pixels);
    free(self);
}

bool lk_registration_step(lk_registration *self, lk_error *error)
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
        lk_ranker_add_frame(self->judge, burst, number);
    }
    if (lk_registration_is_done(self))
        lk_ranker_finish(self->judge, burst);
    const bool failed = !burst->job && !burst->area.rows && burst->received > 0;
    /* Other stages use the back end between steps. */
    return failed ? lk_fail(error, "its frames cannot be registered: %s", burst->trouble.text)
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
