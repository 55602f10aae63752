/* What the two halves of clarity on the CPU share. */
#pragma once

#include <fftw3.h>

#include "kernels/cpu/backend.h"
#include "kernels/metric/clarity/combine.h"

enum { LK_CLARITY_PLANE = LK_CLARITY_SIDE * (LK_CLARITY_SIDE / 2 + 1) };

typedef struct lk_clarity_cpu {
    lk_clarity_layout layout;
    fftwf_plan forward;                /* from a scratch's `image` to its `plane` */
    fftwf_plan back_down, back_across; /* from there to `spare`, and on to `image` */
    int on_mesh[LK_CLARITY_PLANE];     /* each scored bin's place in the plane of a correlation */
    lk_clarity_records records;        /* of the burst that is being scored */
} lk_clarity_cpu;

typedef struct lk_clarity_scratch {
    _Alignas(64) float image[LK_CLARITY_SIDE * LK_CLARITY_SIDE];
    lk_complex plane[LK_CLARITY_PLANE], spare[LK_CLARITY_PLANE];
    float bordered[(LK_CLARITY_SIDE + 2) * (LK_CLARITY_SIDE + 2)];
    /* By bin, over frames. */
    lk_complex sum[LK_CLARITY_PLANE];
    float common[LK_CLARITY_PLANE], power[LK_CLARITY_PLANE];
} lk_clarity_scratch;

void lk_clarity_cpu_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                          const bool *use, lk_scores *scores);
