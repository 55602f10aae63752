/*
 * How a telescope transfers spatial frequencies through Kolmogorov turbulence. `frequency` is in
 * units of the cutoff, and `obstruction` is as in lk_optics. Any thread may call these functions.
 */
#pragma once

/* The model's range. Beyond it, the nearest value in it stands in. */
#define LK_MIN_D_OVER_R0 0.5
#define LK_MAX_D_OVER_R0 40.0
#define LK_MAX_OBSTRUCTION 0.6

/* The modulation transfer function of the telescope alone, from 1 down to 0 at the cutoff. */
double lk_telescope_transfer(double obstruction, double frequency);

/*
 * The telescope's transfer over the root mean square transfer of short exposures, which is the root
 * of the speckle transfer function. It is 1 at frequency 0, and 0 from the cutoff on.
 */
double lk_speckle_gain(double obstruction, double d_over_r0, double frequency);

/* The squared mean transfer of short exposures without their tilts, over their mean square. */
double lk_spectral_ratio_model(double obstruction, double d_over_r0, double frequency);
