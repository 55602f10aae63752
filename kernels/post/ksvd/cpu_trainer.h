/*
 * Dictionary learning for K-SVD on the CPU. Only one thread at a time may use a trainer, and
 * nothing else may use its coder during a round.
 */
#pragma once

#include "kernels/cpu/thread_pool.h"
#include "kernels/post/ksvd/cpu_coder.h"

typedef struct lk_ksvd_trainer lk_ksvd_trainer;

/* `coder` must outlive the trainer. Returns NULL if out of memory. */
lk_ksvd_trainer *lk_ksvd_trainer_new(lk_ksvd_coder *coder, const lk_ksvd_params *params,
                                     lk_shape shape);
/* `self` may be NULL. */
void lk_ksvd_trainer_free(lk_ksvd_trainer *self);

/* Codes the examples of `plane` on the threads of `pool`, and fits the coder's atoms to them. */
void lk_ksvd_trainer_round(lk_ksvd_trainer *self, lk_thread_pool *pool, const float *plane);
