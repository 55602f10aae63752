#include "tests/conformance/metric/check_scores.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum { GUARD_BYTES = 4096, GUARD = 0xa5 };

static const double tolerances[LK_METRICS] = {
    [LK_GRADIENT] = 1e-5, [LK_SPECTRAL_RATIO] = 1e-4, [LK_MFGS] = 1e-5, [LK_CLARITY] = 1e-4};

typedef struct fixture {
    lk_backend *backend;
    const lk_plan *plan;
    const test_burst *burst;
    size_t bytes;             /* This is the size of the features, with a guard at each end. */
    unsigned char *host_copy; /* The features are filled and inspected here. */
    char *device;
    /* A second step, over the whole frame. With it, a GPU uploads more than the plan's area. */
    lk_measure_step extra_step;
} fixture;

static bool all_are(const unsigned char *bytes, size_t count, int value)
{
    return bytes[0] == value && memcmp(bytes, bytes + 1, count - 1) == 0;
}

static bool check_guards(const fixture *self, lk_error *error)
{
    const size_t frame_bytes = self->plan->feature_bytes;
    if (!self->backend->ops->copy(self->backend, self->host_copy, self->device, self->bytes, error))
        return false;
    return (all_are(self->host_copy, GUARD_BYTES, GUARD) &&
            all_are(self->host_copy + self->bytes - GUARD_BYTES, GUARD_BYTES, GUARD) &&
            all_are(self->host_copy + GUARD_BYTES + ABSENT_FRAME * frame_bytes, frame_bytes, 0)) ||
           lk_fail(error, "it wrote outside a frame's features");
}

/* The features start as NaN, so that any that is not written corrupts a score. */
static bool poison(const fixture *self, lk_error *error)
{
    memset(self->host_copy, GUARD, self->bytes);
    memset(self->host_copy + GUARD_BYTES, 0xff, self->plan->feature_bytes * self->burst->frames);
    return self->backend->ops->copy(self->backend, self->device, self->host_copy, self->bytes,
                                    error);
}

/* Clears `scores` first, so that a back end cannot pass on what an earlier call left there. */
static bool score(const fixture *self, const bool *use, lk_scores *scores, lk_error *error)
{
    const int frames = self->burst->frames;
    scores->quality = scores->spread_to_noise = -DBL_MAX;
    scores->varies = false;
    for (int i = 0; i < frames; i++) {
        scores->of[i] = -DBL_MAX;
        scores->alignments[i] = (lk_alignment){0};
    }
    return self->backend->ops->score(self->backend, self->plan, self->device + GUARD_BYTES, frames,
                                     use, scores, error) &&
           check_guards(self, error);
}

static lk_frame_run run_of(const test_burst *burst, const void *pixels)
{
    return (lk_frame_run){lk_view_of(pixels, burst->format), lk_format_bytes(burst->format),
                          burst->frames};
}

static lk_measure_step step_of(const fixture *self)
{
    return (lk_measure_step){self->plan, self->device + GUARD_BYTES, self->burst->cutouts};
}

static bool clear_absent_frame(const fixture *self, lk_error *error)
{
    return self->backend->ops->clear(self->backend,
                                     lk_measure_step_from(step_of(self), ABSENT_FRAME).features,
                                     self->plan->feature_bytes, error);
}

/* Measures the frames from host memory, in the two runs that the absent frame leaves. */
static bool measure_in_runs(const fixture *self, lk_error *error)
{
    lk_backend *backend = self->backend;
    const lk_frame_run all = run_of(self->burst, self->burst->pixels);
    const lk_frame_run rest = lk_frame_run_part(all, ABSENT_FRAME + 1, all.count);
    const lk_measure_step step = step_of(self), next = lk_measure_step_from(step, ABSENT_FRAME + 1);
    return poison(self, error) && clear_absent_frame(self, error) &&
           backend->ops->measure(backend, lk_frame_run_part(all, 0, ABSENT_FRAME), &step, 1,
                                 error) &&
           (rest.count == 0 || backend->ops->measure(backend, rest, &next, 1, error));
}

/* Measures the frames from host memory, backwards and one at a time, as from a slow camera. */
static bool measure_singly(const fixture *self, lk_error *error)
{
    lk_backend *backend = self->backend;
    const lk_frame_run all = run_of(self->burst, self->burst->pixels);
    bool ok = poison(self, error) && clear_absent_frame(self, error);
    for (int i = all.count - 1; ok && i >= 0; i--) {
        const lk_measure_step steps[] = {lk_measure_step_from(step_of(self), i), self->extra_step};
        ok = i == ABSENT_FRAME ||
             (backend->ops->measure(backend, lk_frame_run_part(all, i, 1), steps, 2, error) &&
              backend->ops->wait(backend, error));
    }
    return ok;
}

static double relative_error(double got, double expected)
{
    if (!isfinite(expected) || !isfinite(got))
        return isfinite(expected) || isfinite(got) ? INFINITY : 0;
    return got == expected ? 0 : fabs(got / expected - 1);
}

/*
 * Measures all the frames in one call, from device memory, and scores them. A GPU's rows are
 * padded, as in the device pool.
 */
static bool score_resident(const fixture *self, lk_scores *scores, lk_error *error)
{
    lk_backend *backend = self->backend;
    const lk_backend_ops *ops = backend->ops;
    const lk_frame_run host = run_of(self->burst, self->burst->pixels);
    lk_frame_run device = host;
    if (ops->upload)
        device.first.pitch_bytes = LK_ROUND_UP(host.first.pitch_bytes, LK_DEVICE_ROW_ALIGNMENT);
    device.stride_bytes = device.first.pitch_bytes * device.first.rows;
    const size_t bytes = device.stride_bytes * device.count;
    void *memory = ops->alloc(backend, bytes, error);
    device.first.pixels = memory;
    const bool ok = memory && ops->clear(backend, memory, bytes, error) && poison(self, error) &&
                    (ops->upload ? ops->upload(backend, device, host, error)
                                 : ops->copy(backend, memory, host.first.pixels, bytes, error)) &&
                    ops->measure_resident(backend, device, step_of(self), error) &&
                    ops->wait(backend, error) && clear_absent_frame(self, error) &&
                    score(self, self->burst->use, scores, error);
    ops->free(backend, memory);
    return ok;
}

static bool match_reference(const fixture *self, const lk_scores *scores, double *max_error,
                            lk_error *error)
{
    for (int i = 0; i < self->burst->frames; i++) {
        const double expected = self->burst->expected.of[i],
                     off = relative_error(scores->of[i], expected);
        *max_error = fmax(*max_error, off);
        if (off > tolerances[self->plan->params.metric])
            return lk_fail(error, "frame %d scores %.10g, not %.10g", i, scores->of[i], expected);
    }
    return true;
}

static bool match_alignments(const fixture *self, const lk_scores *scores, lk_error *error)
{
    const lk_scores *expected = &self->burst->expected;
    for (int i = 0; self->plan->params.metric == LK_CLARITY && i < self->burst->frames; i++) {
        const lk_alignment got = scores->alignments[i], right = expected->alignments[i];
        if (got.placed != right.placed || scores->varies != expected->varies ||
            !(hypotf(got.rows - right.rows, got.cols - right.cols) < 0.01F))
            return lk_fail(error, "frame %d lies at %g, %g, not %g, %g, or is placed otherwise", i,
                           got.rows, got.cols, right.rows, right.cols);
        if (relative_error(got.spike, right.spike) > 1e-3)
            return lk_fail(error, "frame %d has a spike of %g, not %g", i, got.spike, right.spike);
    }
    return true;
}

static bool are_identical(const fixture *self, const lk_scores *a, const lk_scores *b,
                          lk_error *error)
{
    for (int i = 0; i < self->burst->frames; i++) {
        const lk_alignment first = a->alignments[i], second = b->alignments[i];
        if (relative_error(a->of[i], b->of[i]) > 0)
            return lk_fail(error, "frame %d scores %.17g and %.17g", i, a->of[i], b->of[i]);
        if (first.placed != second.placed || first.rows != second.rows || first.cols != second.cols)
            return lk_fail(error, "frame %d is aligned in two ways", i);
    }
    return (relative_error(a->quality, b->quality) == 0 &&
            relative_error(a->spread_to_noise, b->spread_to_noise) == 0) ||
           lk_fail(error, "the burst's figures differ");
}

/*
 * A GPU scores a burst while the host screens it, and scores the same features again if screening
 * rejects a frame. So scoring must leave the features usable, and keep nothing that affects the
 * next call. This scores two sets of frames, each once on fresh features and once after the other
 * set. The second measurement is also in other runs, and in the opposite order, which must change
 * nothing either.
 */
static bool check_rescoring(const fixture *self, lk_scores *fresh, lk_error *error)
{
    static lk_scores rescored, other_fresh, other_rescored;
    const bool *use = self->burst->use;
    /* In the other set UNUSED_FRAME takes part, and the last frame does not, in a full burst. */
    const int dropped =
        self->burst->frames >= BURST_FRAMES ? self->burst->frames - 1 : ABSENT_FRAME;
    bool other[BURST_MAX_FRAMES];
    for (int i = 0; i < self->burst->frames; i++)
        other[i] = i != ABSENT_FRAME && i != dropped;

    if (!measure_in_runs(self, error) || !score(self, use, fresh, error) ||
        !score(self, other, &other_rescored, error) || !measure_singly(self, error) ||
        !score(self, other, &other_fresh, error) || !score(self, use, &rescored, error))
        return false;
    if (isfinite(other_rescored.of[dropped]))
        return lk_fail(error, "frame %d still has a score after it was left out", dropped);
    return (are_identical(self, fresh, &rescored, error) &&
            are_identical(self, &other_fresh, &other_rescored, error)) ||
           lk_fail_prefix(error, "rescored, or measured in another order");
}

static bool compare(const fixture *self, double *max_error, lk_error *error)
{
    static lk_scores first, resident;
    if (!check_rescoring(self, &first, error) || !match_reference(self, &first, max_error, error) ||
        !match_alignments(self, &first, error) || !score_resident(self, &resident, error))
        return false;
    if (!are_identical(self, &first, &resident, error))
        return lk_fail_prefix(error, "uploaded and resident");
    const lk_scores *expected = &self->burst->expected;
    return (relative_error(1 + first.quality, 1 + expected->quality) < 1e-4 &&
            relative_error(first.spread_to_noise, expected->spread_to_noise) < 1e-2) ||
           lk_fail(error, "quality and spread to noise are %g and %g, not %g and %g", first.quality,
                   first.spread_to_noise, expected->quality, expected->spread_to_noise);
}

bool check_scores(lk_backend *backend, const lk_plan *plan, const test_burst *burst,
                  double *max_error, lk_error *error)
{
    fixture self = {backend, plan, burst,
                    .bytes = plan->feature_bytes * burst->frames + (size_t)2 * GUARD_BYTES};
    self.host_copy = malloc(self.bytes);
    self.device = self.host_copy ? backend->ops->alloc(backend, self.bytes, error) : NULL;
    lk_plan whole = {0};
    bool ok = self.device &&
              lk_plan_init(&whole, &(lk_score_params){.metric = LK_GRADIENT}, burst->format.shape,
                           error) &&
              backend->ops->plan(backend, &whole, error);
    self.extra_step = (lk_measure_step){
        .plan = &whole,
        .features = ok ? backend->ops->alloc(backend, whole.feature_bytes, error) : NULL};
    ok = self.extra_step.features &&
         backend->ops->pin(backend, burst->pages, burst->page_bytes, error);
    if (ok) {
        ok = compare(&self, max_error, error);
        backend->ops->unpin(backend, burst->pages);
    }
    backend->ops->free(backend, self.extra_step.features);
    backend->ops->unplan(backend, &whole);
    backend->ops->free(backend, self.device);
    free(self.host_copy);
    return ok;
}
