/*
 * The per-pixel arithmetic of Perona-Malik diffusion with a variable exponent.
 * docs/methods/denoisers.md has the equations and their symbols. Both back ends compile this, and
 * any thread may call it.
 *
 * Both back ends store the plane as the input plus a residual, which keeps small steps exact on a
 * bright pixel. Both mirror it at its edges, which needs no other special case: the blur is then
 * mirrored too, and nothing flows between a pixel and its mirror image.
 */
#pragma once

#include <string.h>

#include "kernels/base/image.h"
#include "kernels/base/post_params.h"

/* The blur is compiled for these two radii, in pixels. A smaller one is padded with zeros. */
enum { LK_BLUR_NARROW = 2, LK_BLUR_WIDE = 6 };

/* The settings, in the form that the inner loops use. */
typedef struct lk_diffusion {
    int radius; /* It is LK_BLUR_NARROW or LK_BLUR_WIDE, or 0 for the classic model. */
    float taps[LK_BLUR_WIDE + 1];   /* The blur's taps run from the middle outward. */
    float per_k, quarter_kappa, dt; /* These are 1 / k, kappa / 4 and the time step. */
    lk_fidelity fidelity;
    double pixels; /* This is the number of pixels in the plane. */
} lk_diffusion;

/* The sums over the plane of the divergence times the residual, and of the residual squared. */
typedef struct lk_fidelity_sums {
    double product, square;
} lk_fidelity_sums;

static inline lk_diffusion lk_diffusion_of(const lk_diffusion_params *params, lk_shape shape)
{
    /* The Gaussian is cut off at three standard deviations. */
    const int radius = LK_MIN((int)ceil(3 * params->rho), LK_BLUR_WIDE);
    lk_diffusion self = {params->model == LK_CLASSIC ? 0
                         : radius <= LK_BLUR_NARROW  ? LK_BLUR_NARROW
                                                     : LK_BLUR_WIDE,
                         {0},
                         (float)(1 / params->k),
                         (float)(params->kappa / 4),
                         (float)params->dt,
                         params->fidelity,
                         (double)shape.rows * shape.cols};
    double taps[LK_BLUR_WIDE + 1] = {1}, sum = 1;
    for (int i = 1; i <= radius; i++)
        sum += 2 * (taps[i] = exp(-0.5 * pow(i / params->rho, 2)));
    for (int i = 0; i <= radius; i++)
        self.taps[i] = (float)(taps[i] / sum);
    return self;
}

/*
 * `x` is a positive normal number. The host's polynomials here and in lk_fast_exp2 vectorise, and
 * are accurate to about 1e-7.
 */
LK_INLINE float lk_fast_log2(float x)
{
#ifdef __CUDA_ARCH__
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    enum { ROOT_HALF_BITS = 0x3f3504f3 };
    int32_t bits;
    memcpy(&bits, &x, sizeof bits);
    const int32_t power = (bits - ROOT_HALF_BITS) >> 23;
    bits -= power * (1 << 23);
    memcpy(&x, &bits, sizeof x);
    const float t = x - 1, t2 = t * t;
    const float low = 1.44269499F - 0.721352931F * t + t2 * (0.480916708F - 0.360225182F * t);
    const float high = 0.287288882F - 0.249271822F * t + t2 * (0.232652579F - 0.142759734F * t);
    return (float)power + t * (low + t2 * t2 * high);
#endif
}

/* `x` is at least -126. Beyond 127 the result is huge, but not accurate. */
LK_INLINE float lk_fast_exp2(float x)
{
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
#else
    const int32_t biased = (int32_t)(x + 127.5F), bits = LK_MIN(biased, 254) << 23;
    const float t = x - (float)(biased - 127), t2 = t * t;
    memcpy(&x, &bits, sizeof x);
    return x *
           (1.00000008F + 0.693147188F * t +
            t2 * (0.240221075F + 0.0555035711F * t + t2 * (0.00967603192F + 0.00133908634F * t)));
#endif
}

/* `divisor` is at least 1. */
LK_INLINE float lk_fast_divide(float x, float divisor)
{
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(divisor));
    return x * divisor;
#else
    return x / divisor;
#endif
}

/* Blurs along one axis, at `middle`. Neighbouring values lie `stride` floats apart. */
LK_INLINE float lk_diffusion_blur(const lk_diffusion *self, int radius, const float *middle,
                                  ptrdiff_t stride)
{
    float sum = self->taps[0] * *middle;
    LK_UNROLL
    for (int i = 1; i <= radius; i++)
        sum += self->taps[i] * (middle[-i * stride] + middle[i * stride]);
    return sum;
}

/* Returns half of a pixel's exponent, from the differences between its blurred neighbours. */
LK_INLINE float lk_diffusion_half_exponent(const lk_diffusion *self, float down, float across)
{
    /* Multiplying in this order keeps a kappa of 0 from meeting a square that has overflowed. */
    return 1 - lk_fast_divide(1, 1 + self->quarter_kappa * down * down +
                                     self->quarter_kappa * across * across);
}

/*
 * The first half of lk_diffusion_flux, which the CPU runs faster as two short loops. Returns the
 * logarithm of (|step| / k)^exponent. For the classic model, whose `radius` is 0, it ignores
 * `exponent` and returns (step / k)^2 itself.
 */
LK_INLINE float lk_diffusion_damping(const lk_diffusion *self, int radius, float step,
                                     float exponent)
{
    /* The logarithm needs it above 0. */
    const float ratio = fabsf(step) * self->per_k + 0x1p-40F;
    return radius ? exponent * lk_fast_log2(ratio) : ratio * ratio;
}

/* The second half of lk_diffusion_flux, which takes the result of lk_diffusion_damping. */
LK_INLINE float lk_diffusion_damp(int radius, float step, float damping)
{
    return lk_fast_divide(step, 1 + (radius ? lk_fast_exp2(damping) : damping));
}

/* Returns what a pixel gains from a neighbour that is `step` higher. */
LK_INLINE float lk_diffusion_flux(const lk_diffusion *self, int radius, float step, float exponent)
{
    return lk_diffusion_damp(radius, step, lk_diffusion_damping(self, radius, step, exponent));
}

/* Returns the share of the residual that a time step keeps, which is 1 - dt lambda. */
LK_INLINE float lk_diffusion_retention(const lk_diffusion *self, lk_fidelity_sums sums)
{
    double lambda = 0;
    if (self->fidelity == LK_ROF)
        lambda = fmin(fmax(sums.product / self->pixels, 0.0), 1.0 / self->dt - 4);
    else if (self->fidelity == LK_RATIO && sums.square > 0)
        lambda = sums.product / sums.square;
    return (float)(1 - self->dt * lambda);
}

/* Returns a pixel's residual after one time step. */
LK_INLINE float lk_diffusion_step(const lk_diffusion *self, float retention, float residual,
                                  float divergence)
{
    return retention * residual + self->dt * divergence;
}
