/* Judges made-up frames, so that the first real burst of a shape is no slower than the rest. */
#pragma once

#include "daemon/core/arena.h"
#include "daemon/core/judge.h"

/* Noisy ripples, in which screening finds no fault or small target, and a denoiser has work. */
void lk_rehearsal_paint(void *pixels, lk_format format);

/* Overwrites the arena, which must hold no burst and have room for one uint16 frame. */
bool lk_rehearsal_run(lk_judge *judge, const lk_rules *rules, const lk_arena *arena, lk_shape shape,
                      lk_error *error);
