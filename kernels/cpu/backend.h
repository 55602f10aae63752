/* The CPU back end, and the interface that a metric or post-stage implements for it. */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/cpu/simd.h"
#include "kernels/cpu/thread_pool.h"

extern const lk_backend_ops lk_cpu_ops;

/* Returns `wanted`, or if that is 0 the number of available cores, up to 8. */
int lk_cpu_threads(int wanted);

lk_thread_pool *lk_cpu_thread_pool(lk_backend *backend);
lk_simd lk_cpu_simd(const lk_backend *backend);

/*
 * Measures one frame on a thread of the pool, in parallel with other calls for the same plan.
 * `scratch` is that thread's, and aligned to 64 bytes.
 */
typedef void lk_cpu_measure(const lk_frame_step *step, lk_view area, void *scratch);

/*
 * Defines the lk_cpu_measure functions FUNCTION_baseline and FUNCTION_avx2, which compile the
 * LK_INLINE `function` for each lk_simd level.
 */
#define LK_SIMD_MEASURES(function)                                                          \
    static void function##_baseline(const lk_frame_step *step, lk_view area, void *scratch) \
    {                                                                                       \
        function(step, area, scratch);                                                      \
    }                                                                                       \
    LK_TARGET_AVX2 static void function##_avx2(const lk_frame_step *step, lk_view area,     \
                                               void *scratch)                               \
    {                                                                                       \
        function(step, area, scratch);                                                      \
    }

typedef struct lk_cpu_metric {
    bool (*plan)(lk_plan *plan, lk_error *error);
    void (*unplan)(void *state); /* called only if `plan` left a state */
    lk_cpu_measure *measure[LK_SIMD_LEVELS];
    void (*score)(lk_backend *backend, const lk_plan *plan, void *features, int count,
                  const bool *use, lk_scores *scores);
    bool reads_raw; /* it calibrates pixels itself; if false, it gets a calibrated float32 copy */
} lk_cpu_metric;

extern const lk_cpu_metric lk_cpu_clarity;
extern const lk_cpu_metric lk_cpu_gradient;
extern const lk_cpu_metric lk_cpu_spectral_ratio;
extern const lk_cpu_metric lk_cpu_mfgs;
extern const lk_cpu_metric lk_cpu_frame_stats;

extern const lk_whitener_ops lk_cpu_whitener;
extern const lk_filter_ops lk_cpu_wavelet;
extern const lk_filter_ops lk_cpu_perona_malik;
extern const lk_filter_ops lk_cpu_ksvd;
extern const lk_detail_restorer_ops lk_cpu_detail_restorer;
extern const lk_stacker_ops lk_cpu_stacker;
extern const lk_fft_ops lk_cpu_fft;
bool lk_cpu_run_row_kernel(lk_backend *backend, int kernel, const void *args, lk_shape extent,
                           lk_error *error);

/*
 * Calls the LK_INLINE `function(type, ...)` with `type` as a constant, so that the compiler makes
 * a vector loop for each pixel type.
 */
#define LK_CALL_TYPED(function, type, ...)                      \
    ((type) == LK_UINT8     ? function(LK_UINT8, __VA_ARGS__)   \
     : (type) == LK_UINT16  ? function(LK_UINT16, __VA_ARGS__)  \
     : (type) == LK_INT16   ? function(LK_INT16, __VA_ARGS__)   \
     : (type) == LK_INT32   ? function(LK_INT32, __VA_ARGS__)   \
     : (type) == LK_UINT32  ? function(LK_UINT32, __VA_ARGS__)  \
     : (type) == LK_FLOAT32 ? function(LK_FLOAT32, __VA_ARGS__) \
                            : function(LK_FLOAT64, __VA_ARGS__))
