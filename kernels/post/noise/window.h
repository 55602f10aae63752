/*
 * What one window of 4 x 4 pixels says about the noise. Windows lie at every second row and column.
 *
 * A window is split by the discrete orthogonal polynomials of degree two and three, which are blind
 * to levels, slopes, and offsets of whole rows or columns. White noise gives their four products
 * the same energy, while a scene gives less to the finer ones.
 */
#pragma once

#include "kernels/post/noise/noise.h"

LK_INLINE lk_shape lk_windows_of(lk_shape frame)
{
    const lk_shape windows = {LK_MAX(frame.rows / 2 - 1, 0), LK_MAX(frame.cols / 2 - 1, 0)};
    return windows;
}

/* As shares of the frame's span. */
typedef struct lk_details {
    float fine;         /* degree three along both axes */
    float down, across; /* degree three along that axis, and two along the other */
    float coarse;       /* degree two along both */
    float mean;         /* above the frame's lowest median */
} lk_details;

LK_INLINE lk_details lk_details_at(const float *corner, int pitch, lk_scale scale)
{
    const float third[4] = {1, -3, 3, -1}, second[4] = {1, -1, -1, 1}; /* norms: root 20, and 2 */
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
    const lk_details self = {fine * (per_span / 20), down * mixed, across * mixed,
                             coarse * (per_span / 4), (origin - scale.low + sum / 16) * per_span};
    return self;
}

LK_INLINE float lk_details_energy(lk_details self)
{
    return self.fine * self.fine + self.down * self.down + self.across * self.across +
           self.coarse * self.coarse;
}

/*
 * What is summed over the windows of each level of brightness. Each window counts the same, however
 * strong its detail, so edges and hot pixels do little. Sums of integers do not depend on order.
 */
typedef enum lk_window_sum {
    LK_FINE_SHARE, /* of the window's energy, in LK_WHOLE_SHARE parts */
    LK_COARSE_SHARE,
    LK_DIFFERENCE_FINE_SHARE, /* likewise, for the frame less its partner */
    LK_DIFFERENCE_COARSE_SHARE,
    LK_SIGN_MATCH, /* 1 + the sign of the product of the two frames' fine details */
    LK_SIGN_DOWN,  /* 1 + the sign of the motion between them along that axis */
    LK_SIGN_ACROSS,
    LK_WINDOW_SUMS
} lk_window_sum;

enum { LK_WHOLE_SHARE = 1024 };

typedef struct lk_window {
    float detail; /* the magnitude of the fine one; NaN if a pixel is missing or all is flat */
    float level;  /* NaN also if a side is flat: half in a padded border, it would seem quiet */
    int terms[LK_WINDOW_SUMS];
} lk_window;

LK_INLINE int lk_four_are_flat(const float *first, int step, float tolerance)
{
    return fabsf(first[step] - *first) + fabsf(first[2 * step] - *first) +
               fabsf(first[3 * step] - *first) <=
           tolerance;
}

/* A window with no energy, or none that is finite, has the quarter that white noise would give. */
LK_INLINE int lk_share_of(float detail, float energy)
{
    const bool is_known = (energy > FLT_MIN) & (energy < INFINITY);
    return (int)((is_known ? detail * detail / energy : 0.25F) * LK_WHOLE_SHARE + 0.5F);
}

/* 0, 1 or 2; and 1 for NaN. */
LK_INLINE int lk_sign_plus_one(float value)
{
    return 1 + (value > 0) - (value < 0);
}

/* `partner` is the same corner of another frame of the burst, or NULL. */
LK_INLINE lk_window lk_window_at(const float *corner, const float *partner, int pitch,
                                 lk_scale scale)
{
    /* As shares of the span: about what rounding to float leaves of nothing. */
    const float least_detail = 1e-6F, flat = 1e-5F * scale.span / scale.unit;
    const lk_details own = lk_details_at(corner, pitch, scale);
    const float energy = lk_details_energy(own), detail = fabsf(own.fine);
    const int has_flat_side =
        lk_four_are_flat(corner, 1, flat) | lk_four_are_flat(corner + 3 * pitch, 1, flat) |
        lk_four_are_flat(corner, pitch, flat) | lk_four_are_flat(corner + 3, pitch, flat);
    const bool counts = (energy < INFINITY) & ((detail > least_detail) | !has_flat_side);
    lk_window self = {
        counts ? detail : NAN,
        (counts & !has_flat_side) ? own.mean : NAN,
        {lk_share_of(own.fine, energy), lk_share_of(own.coarse, energy), 0, 0, 1, 1, 1},
    };
    if (partner) {
        const lk_details other = lk_details_at(partner, pitch, scale);
        const lk_details gap = {own.fine - other.fine, own.down - other.down,
                                own.across - other.across, own.coarse - other.coarse, 0};
        const float gap_energy = lk_details_energy(gap);
        self.terms[LK_DIFFERENCE_FINE_SHARE] = lk_share_of(gap.fine, gap_energy);
        self.terms[LK_DIFFERENCE_COARSE_SHARE] = lk_share_of(gap.coarse, gap_energy);
        self.terms[LK_SIGN_MATCH] = lk_sign_plus_one(own.fine * other.fine);
        /* The two polynomials are a sine and a cosine, so a move turns one into the other. */
        self.terms[LK_SIGN_DOWN] =
            lk_sign_plus_one(own.fine * other.across - own.across * other.fine);
        self.terms[LK_SIGN_ACROSS] =
            lk_sign_plus_one(own.fine * other.down - own.down * other.fine);
    }
    return self;
}
