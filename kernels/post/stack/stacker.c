#include "kernels/post/stack/stacker.h"

#include <stdlib.h>

struct lk_stacker {
    lk_backend *backend;
    const lk_stacker_ops *ops;
    void *state;
    size_t bytes;
    float *plane;
    int frames;
    lk_brightness total; /* This sums the frames' gains and offsets. */
};

lk_stacker *lk_stacker_new(lk_backend *backend, const lk_post_params *params, lk_shape shape,
                           lk_error *error)
{
    lk_stacker *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    *self = (lk_stacker){backend, backend->ops->post->stacker,
                         .bytes = lk_format_bytes((lk_format){shape, LK_FLOAT32})};
    if ((self->plane = backend->ops->alloc(backend, self->bytes, error)) &&
        (self->state = self->ops->open(backend, params, shape, error)))
        return self;
    lk_stacker_free(self);
    return NULL;
}

void lk_stacker_free(lk_stacker *self)
{
    if (!self)
        return;
    if (self->state)
        self->ops->close(self->state);
    self->backend->ops->free(self->backend, self->plane);
    free(self);
}

void lk_stacker_reset(lk_stacker *self)
{
    self->frames = 0;
    self->total = (lk_brightness){0};
}

bool lk_stacker_add(lk_stacker *self, const float *frame, lk_shift shift, lk_brightness brightness,
                    lk_error *error)
{
    if (!self->backend->ops->copy(self->backend, self->plane, frame, self->bytes, error) ||
        (self->frames == 0 && !self->ops->begin(self->state, error)))
        return false;
    self->frames++;
    self->total.gain += brightness.gain;
    self->total.offset += brightness.offset;
    return self->ops->add(self->state, self->plane, shift, brightness, error);
}

bool lk_stacker_finish(lk_stacker *self, float *mean, lk_error *error)
{
    const lk_brightness average = {self->total.gain / self->frames,
                                   self->total.offset / self->frames};
    return self->ops->finish(self->state, average, self->plane, error) &&
           self->backend->ops->copy(self->backend, mean, self->plane, self->bytes, error);
}
