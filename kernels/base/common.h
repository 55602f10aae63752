/* Basic macros, among them those that let C and CUDA compile the same headers. */
#pragma once

#ifdef __cplusplus
#define LK_BEGIN_C extern "C" {
#define LK_END_C }
#else
#define LK_BEGIN_C
#define LK_END_C
#endif

/* Put it before a loop whose arrays do not overlap, so that it can be vectorised. */
#ifdef __clang__
#define LK_NO_ALIASING _Pragma("clang loop vectorize(assume_safety)")
#else
#define LK_NO_ALIASING _Pragma("GCC ivdep")
#endif

/* For per-pixel code. Forced inlining folds a constant pixel type out of the caller's loop. */
#ifdef __CUDACC__
#define LK_INLINE static __host__ __device__ __forceinline__
#define LK_UNROLL
#elif !defined(__OPTIMIZE__) /* Nothing would be folded, and the copies are slow to compile. */
#define LK_INLINE static inline
#define LK_UNROLL
#else
#define LK_INLINE static inline __attribute__((always_inline))
#define LK_UNROLL _Pragma("GCC unroll 8") /* so that the loop around it can be vectorised */
#endif

#define LK_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

#define LK_LENGTH(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define LK_MIN(a, b) ((a) < (b) ? (a) : (b))
#define LK_MAX(a, b) ((a) > (b) ? (a) : (b))
#define LK_CEIL_DIV(a, b) (((a) + (b)-1) / (b))
#define LK_ROUND_UP(a, b) (LK_CEIL_DIV(a, b) * (b))

#define LK_MIB ((size_t)1 << 20)
#define LK_NS_PER_MS ((int64_t)1000000)
#define LK_NS_PER_S ((int64_t)1000000000)
