/*
 * Checks a sample of a frame's windows (see window.h) before its noise is estimated. It finds where
 * another frame of the burst, the partner, has the frame's detail, and whether an estimate would
 * measure the scene instead of the noise. docs/methods/noise.md lists the signs. Frames are floats
 * in host memory, and any thread may call this.
 */
#pragma once

#include "kernels/base/post_ops.h"

/*
 * Another frame of the same burst and group as the one being denoised. Detail that both frames have
 * is not noise. A zeroed struct means that there is no partner.
 */
typedef struct lk_partner {
    const float *pixels;
    lk_shift shift; /* The partner's scene lies this far from the frame's. It is 0 if unknown. */
    /* If set, the frame is denoised only if the two share detail. See lk_noise_needs_partner. */
    bool must_match;
} lk_partner;

typedef struct lk_noise_precheck {
    /* If set, the noise cannot be told from the scene, and the frame is best left unchanged. */
    bool is_noise_hidden;
    /* If only the dark part's noise can be measured, this is its sigma in counts. Else it is 0. */
    double sigma;
    /* The partner shows the frame's detail this many whole pixels further on. */
    int rows, cols;
} lk_noise_precheck;

lk_noise_precheck lk_noise_precheck_of(const float *frame, lk_partner partner, lk_shape shape);

/*
 * Callers try lk_noise_needs_partner on this many pairs of a burst's first frames, since any one
 * frame may be an outlier.
 */
enum { LK_PAIRS_TO_TRY = 3 };

/*
 * Returns whether denoising `frame` without a partner would remove detail that `partner` shows to
 * be real. The burst's frames whose shift is unknown then need `lk_partner.must_match`. If `shift`
 * is NULL, the partner's shift is searched for.
 */
bool lk_noise_needs_partner(const float *frame, const float *partner, const lk_shift *shift,
                            lk_shape shape);
