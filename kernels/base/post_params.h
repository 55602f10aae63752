/* The post-stages and their parameters, as plain values. The manual describes each setting. */
#pragma once

#include <stdbool.h>

#include "kernels/base/common.h"

LK_BEGIN_C

typedef enum lk_stage {
    LK_WAVELET,
    LK_PERONA_MALIK,
    LK_KSVD,
    LK_STACK,
    LK_RECONSTRUCT,
    LK_STAGES
} lk_stage;

/* The stages before LK_STACK turn a frame into a frame. The others make an image of each group. */
enum { LK_DENOISERS = LK_STACK };

LK_INLINE bool lk_stage_combines_frames(lk_stage stage)
{
    return stage >= LK_STACK;
}

/* With neither `sigma` nor `gain`, the noise is estimated from the frames. */
typedef struct lk_noise_params {
    double sigma;      /* in counts, the same at every brightness */
    double gain;       /* electrons per count */
    double bias, read; /* in counts; used only with `gain` */
    bool stabilise;    /* whether an estimate may find that the noise rises with brightness */
    bool safeguard;    /* whether kernels/post/detail_restorer runs after the filter */
} lk_noise_params;

LK_INLINE bool lk_noise_is_given(const lk_noise_params *params)
{
    return params->sigma > 0 || params->gain > 0;
}

enum { LK_WAVELET_BASES = 45, LK_WAVELET_MAX_LEVELS = 10, LK_WAVELET_MAX_SHIFTS = 16 };

typedef enum lk_shrinkage { LK_SOFT, LK_HARD, LK_IMPROVED, LK_SHRINKAGES } lk_shrinkage;

typedef enum lk_threshold_rule {
    LK_BAYES,
    LK_LEVEL,
    LK_KSIGMA,
    LK_LOCAL,
    LK_THRESHOLD_RULES
} lk_threshold_rule;

typedef struct lk_wavelet_params {
    int basis; /* an index into lk_wavelet_names */
    int levels, shifts;
    lk_shrinkage function;
    lk_threshold_rule rule;
    double mu;
    double k; /* 0 for the default of `function` */
} lk_wavelet_params;

typedef enum lk_diffusion_model { LK_VARIABLE, LK_CLASSIC, LK_DIFFUSION_MODELS } lk_diffusion_model;
typedef enum lk_fidelity { LK_ROF, LK_RATIO, LK_NO_FIDELITY, LK_FIDELITIES } lk_fidelity;

typedef struct lk_diffusion_params {
    lk_diffusion_model model;
    lk_fidelity fidelity;
    int iterations;
    double k, kappa, rho, dt;
} lk_diffusion_params;

typedef enum lk_atom_update { LK_PARALLEL, LK_SEQ, LK_SVD, LK_ATOM_UPDATES } lk_atom_update;

enum { LK_KSVD_MAX_ATOMS = 256, LK_KSVD_MAX_SPARSITY = 32, LK_KSVD_MAX_PATCHES = 262144 };

typedef struct lk_ksvd_params {
    int atoms, iterations, patches, stride;
    int sparsity; /* atoms for each patch, or 0 to add atoms until the error is within `c` */
    double c;
    lk_atom_update update;
} lk_ksvd_params;

typedef struct lk_stack_params {
    int max_shift; /* in pixels along either axis; 0 for no limit */
} lk_stack_params;

typedef struct lk_reconstruct_params {
    bool remove_telescope; /* Also undoes the blur of the perfect telescope. */
} lk_reconstruct_params;

typedef struct lk_post_params {
    unsigned stages; /* bit `1 << stage` for each that is on */
    lk_noise_params noise;
    lk_wavelet_params wavelet;
    lk_diffusion_params perona_malik;
    lk_ksvd_params ksvd;
    lk_stack_params stack;
    lk_reconstruct_params reconstruct;
} lk_post_params;

/* Each is indexed by its enum, and ends with NULL. */
extern const char *const lk_stage_names[LK_STAGES + 1];
extern const char *const lk_wavelet_names[LK_WAVELET_BASES + 1];
extern const char *const lk_shrinkage_names[LK_SHRINKAGES + 1];
extern const char *const lk_threshold_rule_names[LK_THRESHOLD_RULES + 1];
extern const char *const lk_diffusion_model_names[LK_DIFFUSION_MODELS + 1];
extern const char *const lk_fidelity_names[LK_FIDELITIES + 1];
extern const char *const lk_atom_update_names[LK_ATOM_UPDATES + 1];

LK_END_C
