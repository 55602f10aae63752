#include "kernels/base/calibration.h"

#include <stdlib.h>

lk_calibration *lk_calibration_new(lk_shape shape)
{
    const size_t pixels = lk_pixel_count(shape);
    lk_calibration *self = calloc(1, sizeof *self + 2 * pixels * sizeof(float));
    if (!self)
        return NULL;
    float *maps = (float *)(self + 1);
    *self = (lk_calibration){shape, maps, maps + pixels, .references = 1};
    for (size_t i = 0; i < pixels; i++)
        self->gain[i] = 1;
    return self;
}

/* The compiler's atomics, since CUDA's C++ reads the header too and has no _Atomic. */
lk_calibration *lk_calibration_ref(lk_calibration *self)
{
    if (self)
        __atomic_add_fetch(&self->references, 1, __ATOMIC_RELAXED);
    return self;
}

void lk_calibration_unref(lk_calibration *self)
{
    while (self && __atomic_sub_fetch(&self->references, 1, __ATOMIC_ACQ_REL) == 0) {
        lk_calibration *cells = self->cells;
        free(self);
        self = cells;
    }
}
