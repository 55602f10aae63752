#include "kernels/post/seeing/parallel_meter.h"

#include <stdlib.h>

#include "kernels/cpu/thread_pool.h"

struct lk_parallel_meter {
    lk_thread_pool *pool;
    lk_seeing_meter *meters[LK_MAX_SEEING_RUNS];

    /* The arguments of the current call. */
    const float *cutouts;
    lk_shape shape;
    int count;
};

lk_parallel_meter *lk_parallel_meter_new(lk_error *error)
{
    lk_parallel_meter *self = lk_alloc_zeroed(sizeof *self, error);
    bool ok = self != NULL;
    for (int run = 0; ok && run < LK_MAX_SEEING_RUNS; run++)
        ok = (self->meters[run] = lk_seeing_meter_new(error)) != NULL;
    if (ok)
        return self;
    lk_parallel_meter_free(self);
    return NULL;
}

void lk_parallel_meter_free(lk_parallel_meter *self)
{
    if (!self)
        return;
    lk_thread_pool_stop(self->pool);
    for (int run = 0; run < LK_MAX_SEEING_RUNS; run++)
        lk_seeing_meter_free(self->meters[run]);
    free(self);
}

bool lk_parallel_meter_begin(lk_parallel_meter *self, lk_error *error)
{
    for (int run = 0; run < LK_MAX_SEEING_RUNS; run++)
        lk_seeing_meter_reset(self->meters[run]);
    return self->pool || (self->pool = lk_thread_pool_start(LK_MAX_SEEING_RUNS, error));
}

static void add_run(void *context, int run, void *scratch)
{
    const lk_parallel_meter *self = context;
    (void)scratch;
    lk_seeing_meter_add_run(self->meters[run], self->cutouts, self->shape, self->count, run);
}

void lk_parallel_meter_add(lk_parallel_meter *self, const float *cutouts, lk_shape shape, int count)
{
    self->cutouts = cutouts;
    self->shape = shape;
    self->count = count;
    lk_thread_pool_parallel_for(self->pool, add_run, self, lk_seeing_run_count(count));
}

lk_seeing_fit lk_parallel_meter_fit(lk_parallel_meter *self, lk_optics optics)
{
    for (int run = 1; run < LK_MAX_SEEING_RUNS; run++) {
        lk_seeing_meter_merge(self->meters[0], self->meters[run]);
        lk_seeing_meter_reset(self->meters[run]);
    }
    return lk_seeing_meter_fit(self->meters[0], optics);
}
