#include "kernels/base/calibration.h"

#include <stdlib.h>
#include <string.h>

const char *const lk_calibration_part_names[LK_CALIBRATION_PARTS + 1] = {"dark", "flat", "mask",
                                                                         NULL};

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

static lk_calibration *borrow_maps(lk_calibration *dark, lk_calibration *gain)
{
    lk_calibration *self = malloc(sizeof *self);
    if (!self)
        return NULL;
    *self = (lk_calibration){dark->shape,
                             dark->dark,
                             gain->gain,
                             dark->row_order ? dark->row_order : gain->row_order,
                             .references = 1,
                             .dark_traits = dark->dark_traits,
                             .dark_owner = lk_calibration_ref(dark),
                             .gain_owner = lk_calibration_ref(gain)};
    memcpy(self->dark_digest, dark->dark_digest, sizeof self->dark_digest);
    memcpy(self->gain_digest, gain->gain_digest, sizeof self->gain_digest);
    return self;
}

lk_calibration *lk_calibration_borrow(lk_calibration *dark, lk_calibration *gain)
{
    lk_calibration *self = borrow_maps(dark, gain);
    if (self && (!dark->cells || (self->cells = borrow_maps(dark->cells, gain->cells))))
        return self;
    lk_calibration_unref(self);
    return NULL;
}

/* The compiler's atomics, since CUDA's C++ reads the header too and has no _Atomic. */
lk_calibration *lk_calibration_ref(lk_calibration *self)
{
    if (self)
        __atomic_add_fetch(&self->references, 1, __ATOMIC_RELAXED);
    return self;
}

static bool drop_was_last(lk_calibration *self)
{
    return self && __atomic_sub_fetch(&self->references, 1, __ATOMIC_ACQ_REL) == 0;
}

/* Returns its `cells`, whose reference the caller drops. */
static lk_calibration *destroy(lk_calibration *self)
{
    lk_calibration *cells = self->cells;
    for (int i = 0; i < LK_CALIBRATION_PARTS; i++)
        free(self->files[i]);
    free(self);
    return cells;
}

/* What lends its maps owns them, and so has no owners itself. */
static void unref_owner(lk_calibration *self)
{
    while (drop_was_last(self))
        self = destroy(self);
}

void lk_calibration_unref(lk_calibration *self)
{
    while (drop_was_last(self)) {
        unref_owner(self->dark_owner);
        unref_owner(self->gain_owner);
        self = destroy(self);
    }
}
