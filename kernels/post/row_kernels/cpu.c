/* Runs row kernels on the CPU back end's threads. No result depends on the number of threads. */
#include "kernels/cpu/backend.h"
#include "kernels/post/row_kernels/list.h"

/* An extent is divided into at most this many parts, so that the threads finish together. */
enum { MAX_PARTS = 16 };

typedef struct launch {
    const void *args;
    lk_shape extent;
    int spans_per_row, spans, parts;
} launch;

LK_INLINE int first_span(const launch *self, int part)
{
    return (int)((int64_t)self->spans * part / self->parts);
}

LK_INLINE lk_span span_at(const launch *self, int number)
{
    const int col = number % self->spans_per_row * LK_MAX_SPAN;
    return (lk_span){number / self->spans_per_row, col,
                     LK_MIN(self->extent.cols - col, LK_MAX_SPAN)};
}

/* The arguments are copied, so that the compiler knows that writing a pixel cannot change them. */
#define DEFINE_LOOP_BODIES(name)                                                  \
    LK_INLINE void name##_part(const launch *self, int part, const void *scratch) \
    {                                                                             \
        const name##_args args = *(const name##_args *)self->args;                \
        (void)scratch;                                                            \
        for (int k = first_span(self, part); k < first_span(self, part + 1); k++) \
            name(&args, span_at(self, k));                                        \
    }                                                                             \
    LK_SIMD_LOOP_BODIES(name##_part)
LK_ROW_KERNELS(DEFINE_LOOP_BODIES)

#define LOOP_BODIES(name) {name##_part_baseline, name##_part_avx2},

bool lk_cpu_run_row_kernel(lk_backend *backend, int kernel, const void *args, lk_shape extent,
                           lk_error *error)
{
    static lk_loop_body *const bodies[][LK_SIMD_LEVELS] = {LK_ROW_KERNELS(LOOP_BODIES)};
    const int spans_per_row = LK_CEIL_DIV(extent.cols, LK_MAX_SPAN);
    const int spans = extent.rows * spans_per_row;
    launch self = {args, extent, spans_per_row, spans, LK_MIN(spans, MAX_PARTS)};
    (void)error;
    lk_thread_pool_parallel_for(lk_cpu_thread_pool(backend), bodies[kernel][lk_cpu_simd(backend)],
                                &self, self.parts);
    return true;
}
