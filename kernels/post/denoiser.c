#include "kernels/post/denoiser.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/post/noise/no_data.h"
#include "kernels/post/row_kernels/list.h"

struct lk_denoiser {
    lk_backend *backend;
    const lk_whitener_ops *whitener_ops;
    const lk_filter_ops *filter_ops;
    const lk_detail_restorer_ops *detail_restorer_ops;
    void *whitener, *filter;
    void *detail_restorer; /* It is NULL if `noise.safeguard` is off. */
    lk_shape shape;
    size_t bytes;                 /* This is the size of each plane. */
    float *frame, *white, *clean; /* The planes lie in the back end's memory. */
    float *partner;               /* It is NULL if the settings give the noise. */
    bool has_partner;             /* It is set if the current frame has a partner. */
    double sigma;                 /* This is the current frame's `lk_noise_precheck.sigma`. */
    bool has_learnt;
};

lk_denoiser *lk_denoiser_new(lk_backend *backend, lk_stage method, const lk_post_params *params,
                             lk_shape shape, lk_error *error)
{
    const lk_backend_ops *ops = backend->ops;
    lk_denoiser *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    *self = (lk_denoiser){backend,
                          ops->post->whitener,
                          ops->post->filters[method],
                          ops->post->detail_restorer,
                          .shape = shape,
                          .bytes = lk_format_bytes((lk_format){shape, LK_FLOAT32})};
    if ((self->frame = ops->alloc(backend, self->bytes, error)) &&
        (lk_noise_is_given(&params->noise) ||
         (self->partner = ops->alloc(backend, self->bytes, error))) &&
        (self->white = ops->alloc(backend, self->bytes, error)) &&
        (self->clean = ops->alloc(backend, self->bytes, error)) &&
        (self->whitener = self->whitener_ops->open(backend, params, shape, error)) &&
        (self->filter = self->filter_ops->open(backend, params, shape, error)) &&
        (!params->noise.safeguard ||
         (self->detail_restorer = self->detail_restorer_ops->open(backend, params, shape, error))))
        return self;
    lk_denoiser_free(self);
    return NULL;
}

void lk_denoiser_free(lk_denoiser *self)
{
    if (!self)
        return;
    if (self->detail_restorer)
        self->detail_restorer_ops->close(self->detail_restorer);
    if (self->filter)
        self->filter_ops->close(self->filter);
    if (self->whitener)
        self->whitener_ops->close(self->whitener);
    self->backend->ops->free(self->backend, self->clean);
    self->backend->ops->free(self->backend, self->white);
    self->backend->ops->free(self->backend, self->partner);
    self->backend->ops->free(self->backend, self->frame);
    free(self);
}

void lk_denoiser_reset(lk_denoiser *self)
{
    self->has_learnt = false;
}

static bool learn(lk_denoiser *self, lk_error *error)
{
    lk_noise noise;
    if (!self->filter_ops->learn(self->filter, self->white, error) ||
        !self->whitener_ops->noise(self->whitener, &noise, error))
        return false;
    self->has_learnt = noise.sigma > 0; /* A frame without noise is no use for learning. */
    return true;
}

static bool denoise(lk_denoiser *self, lk_error *error)
{
    const float *partner = self->has_partner ? self->partner : NULL;
    return self->whitener_ops->whiten(self->whitener, self->frame, partner, self->sigma,
                                      self->white, error) &&
           (!self->filter_ops->learn || self->has_learnt || learn(self, error)) &&
           self->filter_ops->run(self->filter, self->white, self->clean, error) &&
           (!self->detail_restorer ||
            self->detail_restorer_ops->apply(self->detail_restorer, self->white, self->clean,
                                             error)) &&
           self->whitener_ops->restore(self->whitener, self->frame, self->clean, error);
}

/*
 * Copies the partner to the back end, shifted onto the frame, which is there already. The frame
 * fills what the partner does not cover, which errs toward less noise.
 */
static bool upload_partner(lk_denoiser *self, const float *partner, lk_noise_precheck precheck,
                           lk_error *error)
{
    lk_backend *backend = self->backend;
    if (!precheck.rows && !precheck.cols)
        return backend->ops->copy(backend, self->partner, partner, self->bytes, error);
    const lk_shape shape = self->shape;
    const lk_shape overlap = {shape.rows - abs(precheck.rows), shape.cols - abs(precheck.cols)};
    float *unshifted = self->white; /* It is not in use yet. */
    const lk_view from = lk_view_cut(
        lk_view_of(unshifted, (lk_format){shape, LK_FLOAT32}),
        (lk_rect){LK_MAX(precheck.rows, 0), LK_MAX(precheck.cols, 0), overlap.rows, overlap.cols});
    float *to = self->partner + LK_MAX(-precheck.rows, 0) * shape.cols + LK_MAX(-precheck.cols, 0);
    return backend->ops->copy(backend, unshifted, partner, self->bytes, error) &&
           backend->ops->copy(backend, self->partner, self->frame, self->bytes, error) &&
           LK_RUN_KERNEL(backend, lk_copy_as_floats, overlap, error, from, to, shape.cols);
}

static void leave_unchanged(const lk_denoiser *self, const float *frame, float *clean)
{
    for (size_t i = 0; i < self->bytes / sizeof *frame; i++)
        clean[i] = isfinite(frame[i]) ? frame[i] : NAN;
}

static bool run_frame(lk_denoiser *self, const float *frame, lk_partner partner, float *clean,
                      lk_noise *noise, lk_error *error)
{
    lk_backend *backend = self->backend;
    const bool is_estimated = self->partner != NULL;
    /* A duplicate of the frame has the same noise, so it is no use as a partner. */
    if (!is_estimated || (partner.pixels && memcmp(frame, partner.pixels, self->bytes) == 0))
        partner.pixels = NULL;
    const lk_noise_precheck precheck =
        is_estimated ? lk_noise_precheck_of(frame, partner, self->shape) : (lk_noise_precheck){0};
    self->sigma = precheck.sigma;
    self->has_partner = partner.pixels && precheck.sigma == 0;
    if (!backend->ops->copy(backend, self->frame, frame, self->bytes, error))
        return false;
    if (precheck.is_noise_hidden) {
        leave_unchanged(self, frame, clean);
        *noise = (lk_noise){0};
        return true;
    }
    return (!self->has_partner || upload_partner(self, partner.pixels, precheck, error)) &&
           denoise(self, error) &&
           backend->ops->copy(backend, clean, self->clean, self->bytes, error) &&
           self->whitener_ops->noise(self->whitener, noise, error);
}

bool lk_denoiser_run(lk_denoiser *self, const float *frame, lk_partner partner, float *clean,
                     lk_noise *noise, lk_error *error)
{
    const size_t count = self->bytes / sizeof *frame;
    const lk_no_data no_data = lk_no_data_of(frame, count);
    if (no_data.count == 0)
        return run_frame(self, frame, partner, clean, noise, error);

    /* The frames are copied, with their "no data" pixels made missing. */
    float *copy = malloc(2 * self->bytes);
    if (!copy)
        return lk_fail_memory(error);
    for (size_t i = 0; i < count; i++)
        copy[i] = lk_is_no_data(&no_data, frame[i]) ? NAN : frame[i];
    for (size_t i = 0; partner.pixels && i < count; i++)
        copy[count + i] = lk_is_no_data(&no_data, partner.pixels[i]) ? NAN : partner.pixels[i];
    partner.pixels = partner.pixels ? copy + count : NULL;
    const bool ok = run_frame(self, copy, partner, copy, noise, error);
    for (size_t i = 0; ok && i < count; i++)
        clean[i] = lk_is_no_data(&no_data, frame[i]) ? frame[i] : copy[i];
    free(copy);
    return ok;
}

bool lk_denoiser_repeat(lk_denoiser *self, lk_error *error)
{
    return denoise(self, error) && self->backend->ops->wait(self->backend, error);
}
