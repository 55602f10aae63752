#include "kernels/base/post_params.h"

#include <stddef.h>

const char *const lk_stage_names[LK_STAGES + 1] = {"wavelet", "perona_malik", "ksvd",
                                                   "stack",   "reconstruct",  NULL};

const char *const lk_wavelet_names[LK_WAVELET_BASES + 1] = {
    "haar",    "db1",     "db2",     "db3",     "db4",     "db5",     "db6",     "db7",
    "db8",     "db9",     "db10",    "db11",    "db12",    "db13",    "db14",    "db15",
    "sym2",    "sym3",    "sym4",    "sym5",    "sym6",    "sym7",    "sym8",    "sym9",
    "sym10",   "coif1",   "coif2",   "coif3",   "coif4",   "coif5",   "bior1.1", "bior1.3",
    "bior1.5", "bior2.2", "bior2.4", "bior2.6", "bior2.8", "bior3.1", "bior3.3", "bior3.5",
    "bior3.7", "bior3.9", "bior4.4", "bior5.5", "bior6.8", NULL,
};

const char *const lk_shrinkage_names[LK_SHRINKAGES + 1] = {"soft", "hard", "improved", NULL};
const char *const lk_threshold_rule_names[LK_THRESHOLD_RULES + 1] = {"bayes", "level", "ksigma",
                                                                     "local", NULL};
const char *const lk_diffusion_model_names[LK_DIFFUSION_MODELS + 1] = {"variable", "classic", NULL};
const char *const lk_fidelity_names[LK_FIDELITIES + 1] = {"rof", "ratio", "none", NULL};
const char *const lk_atom_update_names[LK_ATOM_UPDATES + 1] = {"parallel", "seq", "svd", NULL};
