/*
 * Collects a burst's consecutive frames into a run, which its job measures in one call, so that
 * small frames share a copy and a GPU's launches. A frame is uploaded to the burst's block of the
 * device pool only the first time. It runs on the thread that ranks the burst.
 *
 * `scorer` is the one that began the burst's job. A failure sets the burst's `error`, and the job
 * must then be ended, since it may lack frames.
 */
#pragma once

#include "daemon/device/timed_scorer.h"
#include "daemon/pipeline/burst.h"

/* Adds a frame to the pending run, which is measured as soon as no other frame can join it. */
bool lk_pending_frames_add(lk_burst *burst, lk_timed_scorer *scorer, int index);

/* Measures the pending run now, if there is one. */
bool lk_pending_frames_measure(lk_burst *burst, lk_timed_scorer *scorer);
