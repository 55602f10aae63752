/*
 * The instruction sets that the CPU kernels are compiled for. A pixel loop is written once in plain
 * C and compiled for each level, and the level is chosen at run time. Any thread may use this.
 */
#pragma once

typedef enum lk_simd { LK_SIMD_BASELINE, LK_SIMD_AVX2, LK_SIMD_LEVELS } lk_simd;

/* LK_TARGET_AVX2 marks a function to be compiled for LK_SIMD_AVX2. */
#ifdef __x86_64__
#define LK_TARGET_AVX2 __attribute__((target("avx2,fma")))
#else
#define LK_TARGET_AVX2
#endif

/* Returns the highest level that this processor supports. */
static inline lk_simd lk_simd_best(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return LK_SIMD_AVX2;
#endif
    return LK_SIMD_BASELINE;
}
