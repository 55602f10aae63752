/*
 * The arithmetic of variable-exponent diffusion; docs/perona_malik.md has the equations.
 *
 * Both back ends hold the plane as the input plus a residual, which keeps small steps exact on a
 * bright pixel. Both mirror it at its edges, which is all that the edges need: the blur is then
 * mirrored too, and nothing flows between a pixel and its own image.
 */
#pragma once

#include <string.h>

#include "kernels/base/image.h"
#include "kernels/base/post_params.h"

/* The blur is compiled for two radii, and taps beyond its own are zero. */
enum { LK_BLUR_NARROW = 2, LK_BLUR_WIDE = 6 };

typedef struct lk_diffusion {
    int radius;                   /* one of those, or 0 for the classic model */
    float taps[LK_BLUR_WIDE + 1]; /* from the middle outward */
    float per_k, quarter_kappa, dt;
    lk_fidelity fidelity;
    double pixels;
} lk_diffusion;

/* Over the plane: the divergence times the residual, and the residual squared. */
typedef struct lk_fidelity_sums {
    double product, square;
} lk_fidelity_sums;

static inline lk_diffusion lk_diffusion_of(const lk_diffusion_params *params, lk_shape shape)
{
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

/* For a positive normal number. The host's polynomials vectorise, and are good to about 1e-7. */
LK_INLINE float lk_quick_log2(float x)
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

/* For x from -126 up. Beyond 127 it gives only something huge. */
LK_INLINE float lk_quick_exp2(float x)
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

/* For a divisor of 1 or more. */
LK_INLINE float lk_quick_divide(float x, float divisor)
{
#ifdef __CUDA_ARCH__
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(divisor));
    return x * divisor;
#else
    return x / divisor;
#endif
}

LK_INLINE float lk_diffusion_blur(const lk_diffusion *self, int radius, const float *middle,
                                  ptrdiff_t stride)
{
    float sum = self->taps[0] * *middle;
    LK_UNROLL
    for (int i = 1; i <= radius; i++)
        sum += self->taps[i] * (middle[-i * stride] + middle[i * stride]);
    return sum;
}

/* Half of a pixel's exponent, from the differences between its blurred neighbours. */
LK_INLINE float lk_diffusion_half_exponent(const lk_diffusion *self, float down, float across)
{
    /* In this order, a kappa of 0 meets no square that has overflowed. */
    return 1 - lk_quick_divide(1, 1 + self->quarter_kappa * down * down +
                                      self->quarter_kappa * across * across);
}

/*
 * The first half of lk_diffusion_flux, which the CPU is quicker at in two short loops: the
 * logarithm of (|step| / k)^exponent. The classic model, with no radius, needs neither that nor the
 * exponent.
 */
LK_INLINE float lk_diffusion_damping(const lk_diffusion *self, int radius, float step,
                                     float exponent)
{
    const float ratio = fabsf(step) * self->per_k + 0x1p-40F; /* which has a logarithm */
    return radius ? exponent * lk_quick_log2(ratio) : ratio * ratio;
}

LK_INLINE float lk_diffusion_damp(int radius, float step, float damping)
{
    return lk_quick_divide(step, 1 + (radius ? lk_quick_exp2(damping) : damping));
}

/* What a pixel gains from a neighbour that is `step` higher. */
LK_INLINE float lk_diffusion_flux(const lk_diffusion *self, int radius, float step, float exponent)
{
    return lk_diffusion_damp(radius, step, lk_diffusion_damping(self, radius, step, exponent));
}

/* The share of the residual that a step keeps: 1 - dt lambda. */
LK_INLINE float lk_diffusion_keep(const lk_diffusion *self, lk_fidelity_sums sums)
{
    double lambda = 0;
    if (self->fidelity == LK_ROF)
        lambda = fmin(fmax(sums.product / self->pixels, 0.0), 1.0 / self->dt - 4);
    else if (self->fidelity == LK_RATIO && sums.square > 0)
        lambda = sums.product / sums.square;
    return (float)(1 - self->dt * lambda);
}

LK_INLINE float lk_diffusion_step(const lk_diffusion *self, float keep, float residual,
                                  float divergence)
{
    return keep * residual + self->dt * divergence;
}
