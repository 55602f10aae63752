#include "tools/simulator/random.h"

#include <math.h>
#include <pthread.h>

#include "kernels/base/common.h"
#include "kernels/cpu/simd.h"

enum { QUANTILES = 4096 }; /* few enough to stay in the first-level cache */

/* The quantiles of a normal distribution of variance 1/2, so that two add up to a standard one. */
static float quantiles[QUANTILES];
static pthread_once_t quantiles_once = PTHREAD_ONCE_INIT;

lk_random lk_random_stream(uint64_t seed, lk_random_purpose purpose, int64_t number)
{
    return (lk_random){lk_random_mix(lk_random_mix(seed << 8 | purpose) + (uint64_t)number)};
}

double lk_random_uniform(lk_random *self, double low, double high)
{
    return low + (high - low) * ((double)(lk_random_bits(self) >> 16) + 0.5) * 0x1p-48;
}

double lk_random_log_uniform(lk_random *self, double low, double high)
{
    return low * pow(high / low, lk_random_uniform(self, 0, 1));
}

double lk_random_normal(lk_random *self)
{
    const double radius = sqrt(-2 * log(lk_random_uniform(self, 0, 1)));
    return radius * cos(lk_random_uniform(self, 0, 2 * M_PI));
}

static void make_quantiles(void)
{
    double x = 0, squares = 0;
    for (int i = QUANTILES / 2; i < QUANTILES; i++) {
        for (int step = 0; step < 6; step++) /* Newton's method, from the previous quantile */
            x -= (erf(x) - (2 * i + 1.0) / QUANTILES + 1) / (M_2_SQRTPI * exp(-x * x));
        quantiles[i] = (float)x;
        quantiles[QUANTILES - 1 - i] = (float)-x;
        squares += 2 * x * x;
    }
    for (int i = 0; i < QUANTILES; i++) /* makes up for the variance in the lost tails */
        quantiles[i] *= (float)sqrt(0.5 * QUANTILES / squares);
}

/* MurmurHash3's finaliser is 32 bits wide, so a vector computes eight at once. */
LK_INLINE uint32_t mix32(uint32_t z)
{
    z = (z ^ z >> 16) * 0x85ebca6b;
    z = (z ^ z >> 13) * 0xc2b2ae35;
    return z ^ z >> 16;
}

LK_INLINE void fill(uint64_t key, float *restrict values, int count)
{
#pragma omp simd
    for (int i = 0; i < count; i++) {
        const uint32_t bits = mix32(mix32((uint32_t)key + i) ^ (uint32_t)(key >> 32));
        values[i] = quantiles[(int)(bits % QUANTILES)] + quantiles[(int)(bits >> 16) % QUANTILES];
    }
}

LK_TARGET_AVX2
static void fill_avx2(uint64_t key, float *values, int count)
{
    fill(key, values, count);
}

void lk_random_normals(lk_random *self, float *values, int count)
{
    pthread_once(&quantiles_once, make_quantiles);
    if (lk_simd_best() == LK_SIMD_AVX2)
        fill_avx2(lk_random_bits(self), values, count);
    else
        fill(lk_random_bits(self), values, count);
}

int lk_random_poisson(lk_random *self, float mean)
{
    double left = lk_random_uniform(self, 0, 1), chance = exp(-(double)mean);
    int count = 0;
    while ((left -= chance) > 0 && chance > 0)
        chance *= (double)mean / ++count;
    return count;
}
