/*
 * Random numbers in separate streams, so that one effect can be switched on or off and leave every
 * other as it was: a burst with glitches has the same sound frames as one without.
 */
#pragma once

#include <stdint.h>

typedef enum lk_purpose {
    LK_RANDOM_SCENE,
    LK_RANDOM_FLOW,
    LK_RANDOM_FLARE,
    LK_RANDOM_TURBULENCE,
    LK_RANDOM_R0,
    LK_RANDOM_JITTER,
    LK_RANDOM_CLOUD,
    LK_RANDOM_FLAT,
    LK_RANDOM_HOT_PIXELS,
    LK_RANDOM_NOISE,
    LK_RANDOM_GLITCH,
    LK_RANDOM_DUST,
    LK_RANDOM_MOTTLE,
    LK_RANDOM_FRINGES,
    LK_RANDOM_DRIFT,
} lk_purpose;

typedef struct lk_random {
    uint64_t state;
} lk_random;

/* SplitMix64's output function (Steele, Lea and Flood 2014), which also serves as a hash. */
static inline uint64_t lk_random_mix(uint64_t z)
{
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

static inline uint64_t lk_random_bits(lk_random *self)
{
    return lk_random_mix(self->state += 0x9e3779b97f4a7c15);
}

/* `number` tells streams of one purpose apart: a frame's, say. */
lk_random lk_random_stream(uint64_t seed, lk_purpose purpose, int64_t number);

/* Above `low` and below `high`. The second is uniform in the logarithm. */
double lk_random_between(lk_random *self, double low, double high);
double lk_random_scale(lk_random *self, double low, double high);

double lk_random_normal(lk_random *self);

/* Many at about a nanosecond each. Their tails end at 5.2 sigma. */
void lk_random_normals(lk_random *self, float *values, int count);

/* Exact, in a time that grows with the mean: for small ones. */
int lk_random_poisson(lk_random *self, float mean);
