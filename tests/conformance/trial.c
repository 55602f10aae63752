#include "tests/conformance/trial.h"

#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 4096, GUARD = 0xa5 };

static const double tolerances[LK_METRICS] = {
    [LK_GRADIENT] = 1e-5, [LK_SPECTRAL_RATIO] = 1e-4, [LK_MFGS] = 1e-5, [LK_CLARITY] = 1e-4};

typedef struct trial {
    lk_backend *backend;
    const lk_plan *plan;
    const sample *burst;
    size_t bytes;         /* of the features, with a guard at each end */
    unsigned char *image; /* of them, on the host */
    char *device;
    lk_step
        company; /* a step over the whole frame, beside which the area is found by another way */
} trial;

static bool all_are(const unsigned char *bytes, size_t count, int value)
{
    return bytes[0] == value && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static bool check_guards(const trial *self, lk_error *error)
{
    const size_t frame_bytes = self->plan->feature_bytes;
    if (!self->backend->ops->copy(self->backend, self->image, self->device, self->bytes, error))
        return false;
    return (all_are(self->image, GUARD_BYTES, GUARD) &&
            all_are(self->image + self->bytes - GUARD_BYTES, GUARD_BYTES, GUARD) &&
            all_are(self->image + GUARD_BYTES + ABSENT_FRAME * frame_bytes, frame_bytes, 0)) ||
           lk_fail(error, "it wrote outside a frame's features");
}

/* The features start poisoned, so that any that is not written spoils a score. */
static bool poison(const trial *self, lk_error *error)
{
    memset(self->image, GUARD, self->bytes);
    memset(self->image + GUARD_BYTES, 0xff, self->plan->feature_bytes * self->burst->frames);
    return self->backend->ops->copy(self->backend, self->device, self->image, self->bytes, error);
}

static bool finish(const trial *self, lk_scores *scores, lk_error *error)
{
    return self->backend->ops->score(self->backend, self->plan, self->device + GUARD_BYTES,
                                     self->burst->frames, self->burst->use, scores, error) &&
           check_guards(self, error);
}

static bool score(const trial *self, bool backwards, lk_scores *scores, lk_error *error)
{
    lk_backend *backend = self->backend;
    const sample *burst = self->burst;
    const size_t frame_bytes = self->plan->feature_bytes;
    char *features = self->device + GUARD_BYTES;
    bool ok =
        poison(self, error) &&
        backend->ops->clear(backend, features + ABSENT_FRAME * frame_bytes, frame_bytes, error);

    for (int n = 0; ok && n < burst->frames; n++) {
        const int i = backwards ? burst->frames - 1 - n : n;
        const lk_view frame =
            lk_view_of(burst->pixels + i * lk_format_bytes(burst->format), burst->format);
        const lk_step steps[] = {{self->plan, features + i * frame_bytes, burst->cutouts[i]},
                                 self->company};
        if (i != ABSENT_FRAME)
            ok = backend->ops->measure(backend, frame, steps, backwards ? 2 : 1, error);
        if (backwards) /* and one at a time, as from a slow camera */
            ok = ok && backend->ops->wait(backend, error);
    }
    return ok && finish(self, scores, error);
}

static double relative_error(double got, double expected)
{
    if (!isfinite(expected) || !isfinite(got))
        return isfinite(expected) || isfinite(got) ? INFINITY : 0;
    return got == expected ? 0 : fabs(got / expected - 1);
}

/* All the frames in one call, from device memory. */
static bool score_resident(const trial *self, lk_scores *scores, lk_error *error)
{
    lk_backend *backend = self->backend;
    const sample *burst = self->burst;
    const size_t stride = lk_format_bytes(burst->format), frame_bytes = self->plan->feature_bytes;
    char *features = self->device + GUARD_BYTES;
    void *frames = backend->ops->alloc(backend, stride * burst->frames, error);
    const bool ok =
        frames &&
        backend->ops->copy(backend, frames, burst->pixels, stride * burst->frames, error) &&
        poison(self, error) &&
        backend->ops->measure_resident(
            backend, lk_view_of(frames, burst->format), stride, burst->frames,
            (lk_step){.plan = self->plan, .features = features}, error) &&
        backend->ops->wait(backend, error) &&
        backend->ops->clear(backend, features + ABSENT_FRAME * frame_bytes, frame_bytes, error) &&
        finish(self, scores, error);
    backend->ops->free(backend, frames);
    return ok;
}

static bool match_reference(const trial *self, const char *how, const lk_scores *scores,
                            double *worst, lk_error *error)
{
    for (int i = 0; i < self->burst->frames; i++) {
        const double expected = self->burst->expected.of[i],
                     off = relative_error(scores->of[i], expected);
        *worst = fmax(*worst, off);
        if (off > tolerances[self->plan->params.metric])
            return lk_fail(error, "%s frame %d scores %.10g, not %.10g", how, i, scores->of[i],
                           expected);
    }
    return true;
}

static bool match_alignments(const trial *self, const lk_scores *scores, lk_error *error)
{
    const lk_scores *expected = &self->burst->expected;
    for (int i = 0; self->plan->params.metric == LK_CLARITY && i < self->burst->frames; i++) {
        const lk_alignment got = scores->alignments[i], right = expected->alignments[i];
        if (got.placed != right.placed || scores->varies != expected->varies ||
            !(hypotf(got.rows - right.rows, got.cols - right.cols) < 0.01F))
            return lk_fail(error, "frame %d lies at %g, %g, not %g, %g, or is placed otherwise", i,
                           got.rows, got.cols, right.rows, right.cols);
    }
    return true;
}

static bool scores_alike_again(const trial *self, const lk_scores *first, lk_error *error)
{
    static lk_scores again;
    return finish(self, &again, error) &&
           (memcmp(first, &again, lk_scores_bytes(self->burst->frames)) == 0 ||
            lk_fail(error, "the same features score differently a second time"));
}

static bool compare(const trial *self, double *worst, lk_error *error)
{
    static lk_scores first, again, resident;
    if (!score(self, false, &first, error) || !scores_alike_again(self, &first, error) ||
        !match_reference(self, "uploaded", &first, worst, error) ||
        !match_alignments(self, &first, error) ||
        (!self->plan->params.tracked.rows && /* resident frames all take one cutout */
         (!score_resident(self, &resident, error) ||
          !match_reference(self, "resident", &resident, worst, error))) ||
        !score(self, true, &again, error))
        return false;
    for (int i = 0; i < self->burst->frames; i++)
        if (relative_error(again.of[i], first.of[i]) > 0)
            return lk_fail(error, "frame %d scores %.17g in one order and %.17g in another", i,
                           first.of[i], again.of[i]);
    const lk_scores *expected = &self->burst->expected;
    return (relative_error(1 + first.quality, 1 + expected->quality) < 1e-4 &&
            relative_error(first.spread_to_noise, expected->spread_to_noise) < 1e-2) ||
           lk_fail(error, "quality and spread to noise are %g and %g, not %g and %g", first.quality,
                   first.spread_to_noise, expected->quality, expected->spread_to_noise);
}

bool trial_run(lk_backend *backend, const lk_plan *plan, const sample *burst, double *worst,
               lk_error *error)
{
    trial self = {backend, plan, burst,
                  .bytes = plan->feature_bytes * burst->frames + (size_t)2 * GUARD_BYTES};
    self.image = malloc(self.bytes);
    self.device = self.image ? backend->ops->alloc(backend, self.bytes, error) : NULL;
    lk_plan whole = {0};
    bool ok = self.device &&
              lk_plan_init(&whole, &(lk_score_params){.metric = LK_GRADIENT}, burst->format.shape,
                           error) &&
              backend->ops->plan(backend, &whole, error);
    self.company =
        (lk_step){.plan = &whole,
                  .features = ok ? backend->ops->alloc(backend, whole.feature_bytes, error) : NULL};
    ok =
        self.company.features && backend->ops->pin(backend, burst->pages, burst->page_bytes, error);
    if (ok) {
        ok = compare(&self, worst, error);
        backend->ops->unpin(backend, burst->pages);
    }
    backend->ops->free(backend, self.company.features);
    backend->ops->unplan(backend, &whole);
    backend->ops->free(backend, self.device);
    free(self.image);
    return ok;
}
