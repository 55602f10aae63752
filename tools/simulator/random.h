/*
 * Random numbers in separate streams, so that switching one effect on or off leaves every other
 * unchanged: a burst with glitches has the same valid frames as one without. One thread at a time
 * may use an `lk_random`.
 */
#pragma once

#include <stdint.h>

typedef enum lk_random_purpose {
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
    LK_RANDOM_COSMIC_RAYS,
} lk_random_purpose;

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

/* Starts a stream. `number`, such as a frame's, tells streams of one `purpose` apart. */
lk_random lk_random_stream(uint64_t seed, lk_random_purpose purpose, int64_t number);

/* These two return a value strictly between `low` and `high`. */
double lk_random_uniform(lk_random *self, double low, double high);
double lk_random_log_uniform(lk_random *self, double low, double high);

double lk_random_normal(lk_random *self);

/* Fills `values` with standard normal deviates, quickly. Their tails end at 5.2 sigma. */
void lk_random_normals(lk_random *self, float *values, int count);

/* Returns an exact Poisson deviate. Its time grows with `mean`, so it suits only small means. */
int lk_random_poisson(lk_random *self, float mean);
