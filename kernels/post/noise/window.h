/*
 * Measures the detail in one window of 4 x 4 pixels, for the noise estimate. Windows start at every
 * second row and column. Both back ends compile this, and any thread may call it.
 *
 * A window is projected onto the discrete orthogonal polynomials of degree two and three along each
 * axis. The four coefficients, its details, ignore levels, slopes, and offsets of whole rows or
 * columns. White noise gives all four the same energy, while a scene gives less to the finer ones.
 * The partner is another frame of the same burst: detail that it shares is not noise.
 */
#pragma once

#include "kernels/post/noise/whitening.h"

/* Returns how many windows a frame has along each axis. */
LK_INLINE lk_shape lk_window_grid_of(lk_shape frame)
{
    return (lk_shape){LK_MAX(frame.rows / 2 - 1, 0), LK_MAX(frame.cols / 2 - 1, 0)};
}

/* A window's four details and its mean, as fractions of the frame's `lk_scale.span`. */
typedef struct lk_details {
    float fine;         /* It has degree three along both axes. */
    float down, across; /* Each has degree three along its axis, and two along the other. */
    float coarse;       /* It has degree two along both axes. */
    float mean;         /* It is measured from `lk_scale.low`. */
} lk_details;

/* `corner` is the window's top left pixel, and `pitch` is the distance between rows in floats. */
LK_INLINE lk_details lk_details_at(const float *corner, int pitch, lk_scale scale)
{
    /* Their norms are sqrt(20) and 2. */
    const float third[4] = {1, -3, 3, -1}, second[4] = {1, -1, -1, 1};
    const float origin = corner[0] * scale.unit;
    float fine = 0, down = 0, across = 0, coarse = 0, sum = 0;
    LK_UNROLL
    for (int y = 0; y < 4; y++) {
        const float *row = corner + y * pitch;
        const float a = row[0] * scale.unit - origin, b = row[1] * scale.unit - origin;
        const float c = row[2] * scale.unit - origin, d = row[3] * scale.unit - origin;
        const float cubic = (a - d) + 3 * (c - b), quadratic = (a + d) - (b + c);
        fine += third[y] * cubic;
        down += third[y] * quadratic;
        across += second[y] * cubic;
        coarse += second[y] * quadratic;
        sum += (a + d) + (b + c);
    }
    const float per_span = 1 / scale.span, mixed = per_span / sqrtf(20 * 4);
    return (lk_details){fine * (per_span / 20), down * mixed, across * mixed,
                        coarse * (per_span / 4), (origin - scale.low + sum / 16) * per_span};
}

LK_INLINE float lk_details_energy(lk_details self)
{
    return self.fine * self.fine + self.down * self.down + self.across * self.across +
           self.coarse * self.coarse;
}

/*
 * The terms that are summed over the windows of each level of brightness. Every window has the same
 * weight, however strong its detail, so edges and hot pixels have little effect. The terms are
 * integers, so that the sums do not depend on the order of adding.
 */
typedef enum lk_window_sum {
    /* These are a detail's share of the window's energy, from 0 to LK_SHARE_SCALE. */
    LK_FINE_SHARE,
    LK_COARSE_SHARE,
    /* These are the two shares in the difference of the frame and its partner. */
    LK_DIFFERENCE_FINE_SHARE,
    LK_DIFFERENCE_COARSE_SHARE,
    /* This is 1 plus the sign of the product of the two frames' fine details. */
    LK_SIGN_MATCH,
    /* These are 1 plus the sign of the motion between the two frames along an axis. */
    LK_SIGN_DOWN,
    LK_SIGN_ACROSS,
    LK_WINDOW_SUMS
} lk_window_sum;

enum { LK_SHARE_SCALE = 1024 };

typedef struct lk_window {
    /* This is the magnitude of the fine detail. It is NaN if the window is flat or has a hole. */
    float detail;
    /*
     * This is the window's mean. It is NaN whenever `detail` is, and also if one side is flat: a
     * window that lies half in a padded border would seem to have little noise.
     */
    float level;
    int terms[LK_WINDOW_SUMS];
} lk_window;

LK_INLINE int lk_four_are_flat(const float *first, int step, float tolerance)
{
    return fabsf(first[step] - *first) + fabsf(first[2 * step] - *first) +
               fabsf(first[3 * step] - *first) <=
           tolerance;
}

/*
 * Returns the share of `energy` that `detail` has, from 0 to LK_SHARE_SCALE. If `energy` is 0 or
 * not finite, it returns the quarter that white noise would give.
 */
LK_INLINE int lk_energy_share(float detail, float energy)
{
    const bool is_known = (energy > FLT_MIN) & (energy < INFINITY);
    return (int)((is_known ? detail * detail / energy : 0.25F) * LK_SHARE_SCALE + 0.5F);
}

/* Returns 0 for a negative value, 2 for a positive one, and 1 for zero or NaN. */
LK_INLINE int lk_sign_plus_one(float value)
{
    return 1 + (value > 0) - (value < 0);
}

/* Measures the window at `corner`. `partner` is the same window in the partner, or NULL. */
LK_INLINE lk_window lk_window_at(const float *corner, const float *partner, int pitch,
                                 lk_scale scale)
{
    /* Rounding to float leaves about these fractions of the span where there is no detail. */
    const float min_detail = 1e-6F, flat_tolerance = 1e-5F * scale.span / scale.unit;
    const lk_details own = lk_details_at(corner, pitch, scale);
    const float energy = lk_details_energy(own), detail = fabsf(own.fine);
    const int has_flat_side = lk_four_are_flat(corner, 1, flat_tolerance) |
                              lk_four_are_flat(corner + 3 * pitch, 1, flat_tolerance) |
                              lk_four_are_flat(corner, pitch, flat_tolerance) |
                              lk_four_are_flat(corner + 3, pitch, flat_tolerance);
    const bool is_valid = (energy < INFINITY) & ((detail > min_detail) | !has_flat_side);
    lk_window self = {
        is_valid ? detail : NAN,
        (is_valid & !has_flat_side) ? own.mean : NAN,
        {lk_energy_share(own.fine, energy), lk_energy_share(own.coarse, energy), 0, 0, 1, 1, 1},
    };
    if (partner) {
        const lk_details other = lk_details_at(partner, pitch, scale);
        const lk_details difference = {own.fine - other.fine, own.down - other.down,
                                       own.across - other.across, own.coarse - other.coarse, 0};
        const float difference_energy = lk_details_energy(difference);
        self.terms[LK_DIFFERENCE_FINE_SHARE] = lk_energy_share(difference.fine, difference_energy);
        self.terms[LK_DIFFERENCE_COARSE_SHARE] =
            lk_energy_share(difference.coarse, difference_energy);
        self.terms[LK_SIGN_MATCH] = lk_sign_plus_one(own.fine * other.fine);
        /* The two polynomials are a sine and a cosine, so a move turns one into the other. */
        self.terms[LK_SIGN_DOWN] =
            lk_sign_plus_one(own.fine * other.across - own.across * other.fine);
        self.terms[LK_SIGN_ACROSS] =
            lk_sign_plus_one(own.fine * other.down - own.down * other.fine);
    }
    return self;
}
