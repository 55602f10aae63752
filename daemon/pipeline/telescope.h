/*
 * The `telescope` settings, and the seeing in the units that they give it. The functions keep no
 * state, so any thread may call them. daemon/formats/telescope_cards.h has their FITS cards.
 */
#pragma once

#include <math.h>

#include "kernels/base/error.h"
#include "kernels/post/seeing/seeing_fit.h"

/* The ranges of the settings, and of the cards that stand in for them. */
#define LK_MIN_APERTURE_M 0.01
#define LK_MAX_APERTURE_M 40.0
#define LK_MIN_WAVELENGTH_NM 280.0  /* Ozone absorbs shorter wavelengths, */
#define LK_MAX_WAVELENGTH_NM 5500.0 /* and water vapour those just beyond. */
#define LK_MIN_PIXEL_ARCSEC 0.001
#define LK_MAX_PIXEL_ARCSEC 20.0

/* A member that is unknown is 0. */
typedef struct lk_telescope {
    double aperture_m;
    double obstruction; /* as in lk_optics */
    double wavelength_nm;
    double pixel_arcsec; /* of a frame's pixel, after any binning; not of a Bayer frame's cell */
} lk_telescope;

/* Fails if no camera would sample the telescope's image so finely or so coarsely. */
bool lk_telescope_check(lk_telescope self, lk_error *error);

/* The cutoff is in the frames' pixels, even for Bayer frames. It is 0 if a member is unknown. */
lk_optics lk_telescope_optics(lk_telescope self);

/* A member that is unknown is NaN. */
typedef struct lk_seeing {
    double r0_cm;             /* Fried's parameter at 500 nm */
    double d_over_r0;         /* at the observed wavelength */
    double lambda_over_r0_px; /* likewise, in the frames' pixels */
} lk_seeing;

#define LK_UNKNOWN_SEEING ((lk_seeing){NAN, NAN, NAN})

/*
 * Converts a fit that was made with the optics of `telescope`, and whose cutoff is in the frames'
 * pixels. An unreliable fit gives nothing, and one without a known cutoff only lambda / r0.
 */
lk_seeing lk_seeing_of_fit(lk_seeing_fit fit, lk_telescope telescope);
