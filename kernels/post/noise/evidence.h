/*
 * A look, on the host, at a sample of a frame's windows before its noise is estimated. It finds
 * where the partner has the frame's detail, and whether an estimate would be of the scene instead.
 */
#pragma once

#include "kernels/post/denoiser.h"

typedef struct lk_noise_evidence {
    bool is_noise_hidden; /* then the frame is best left as it is */
    double sigma;   /* if it is hidden only in the bright part, that of the dark part; or else 0 */
    int rows, cols; /* how far the frame's detail lies in the partner; both may be 0 */
} lk_noise_evidence;

lk_noise_evidence lk_noise_evidence_of(const float *frame, lk_partner partner, lk_shape shape);

/* So many of a burst's first frames are each tried with the next, since one may be a stray. */
enum { LK_PAIRS_TO_TRY = 3 };

/*
 * Whether the partner shows that the frame, if it were alone, would lose scene as noise. So would
 * any frame of their burst that cannot be placed. `shift` is NULL if it has to be searched for.
 */
bool lk_noise_needs_partner(const float *frame, const float *partner, const lk_shift *shift,
                            lk_shape shape);
