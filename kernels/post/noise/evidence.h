/*
 * A look, on the host, at a sample of a frame's windows before its noise is estimated. It finds
 * where the partner has the frame's detail, and whether an estimate would be of the scene instead.
 */
#pragma once

#include "kernels/post/ops.h"

typedef struct lk_noise_evidence {
    bool is_noise_hidden; /* then the frame is best left as it is */
    int rows, cols;       /* how far the frame's detail lies in the partner; both may be 0 */
} lk_noise_evidence;

/* `partner` may be NULL. `shift` is that of its scene, as far as registration knows. */
lk_noise_evidence lk_noise_evidence_of(const float *frame, const float *partner, lk_shift shift,
                                       lk_shape shape);
