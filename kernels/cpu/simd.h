/* Pixel loops are written once, as plain C, compiled for each level, and chosen at run time. */
#pragma once

typedef enum lk_simd { LK_SIMD_BASELINE, LK_SIMD_AVX2, LK_SIMD_LEVELS } lk_simd;

#ifdef __x86_64__
#define LK_TARGET_AVX2 __attribute__((target("avx2,fma")))
#else
#define LK_TARGET_AVX2
#endif

static inline lk_simd lk_simd_best(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return LK_SIMD_AVX2;
#endif
    return LK_SIMD_BASELINE;
}
