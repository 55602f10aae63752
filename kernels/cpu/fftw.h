/*
 * FFTW, set up so that any thread may make and destroy plans. FFTW holds one lock for the whole
 * process while it does so, and ranking needs that lock. A low-priority thread could be preempted
 * while it holds the lock, so such a thread must only execute plans.
 */
#pragma once

#include <fftw3.h>

/* FFTW_MEASURE would choose a plan by timing, and so round differently from one run to the next. */
#define LK_PLANNER_FLAGS (FFTW_ESTIMATE | FFTW_DESTROY_INPUT)

/* Runs before `main` in each program that includes this header. Repeated calls have no effect. */
__attribute__((constructor)) static void lk_fftw_init(void)
{
    fftwf_make_planner_thread_safe();
}
