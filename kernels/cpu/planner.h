/* Of FFTW's functions only the executing ones are thread-safe. Call the others under this lock. */
#pragma once

/* FFTW_MEASURE would choose by the clock, and so round differently from one run to the next. */
#define LK_PLANNER_FLAGS (FFTW_ESTIMATE | FFTW_DESTROY_INPUT)

void lk_planner_lock(void);
void lk_planner_unlock(void);
