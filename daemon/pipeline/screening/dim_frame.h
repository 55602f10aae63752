/* Dim frames: cloud or a shutter has taken most of the light that the burst's clear frames have. */
#pragma once

#include "daemon/pipeline/screening/frame_summary.h"

/* Gives a fault to each such frame: `blank` if it holds only noise, else `dim`. */
void lk_find_dim(lk_frame_summaries *looks);
