#include "kernels/cpu/backend.h"

static void *absent(lk_backend *backend, const lk_post_recipe *recipe, lk_shape shape,
                    lk_error *error)
{
    (void)backend, (void)recipe, (void)shape;
    lk_error_set(error, "perona_malik is not written yet");
    return NULL;
}

const lk_filter_ops lk_cpu_perona_malik = {.open = absent};
