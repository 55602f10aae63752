#include "daemon/pipeline/telescope.h"

#define RADIANS_PER_ARCSEC (M_PI / 648000)

static const struct {
    /* Pixels per lambda / D. 2 is critical, planetary cameras reach 10, and wide fields 0.1. */
    double min_sampling, max_sampling;
    double standard_wavelength_nm; /* at which r0 is quoted */
} limits = {.min_sampling = 0.05, .max_sampling = 20, .standard_wavelength_nm = 500};

lk_optics lk_telescope_optics(lk_telescope self)
{
    const double path_nm = 1e9 * self.aperture_m * self.pixel_arcsec * RADIANS_PER_ARCSEC;
    return (lk_optics){self.wavelength_nm > 0 ? path_nm / self.wavelength_nm : 0, self.obstruction};
}

bool lk_telescope_check(lk_telescope self, lk_error *error)
{
    const double cutoff = lk_telescope_optics(self).cutoff;
    if (cutoff == 0 || (1 / cutoff >= limits.min_sampling && 1 / cutoff <= limits.max_sampling))
        return true;
    return lk_fail(error,
                   "telescope: aperture_m = %g, wavelength_nm = %g and pixel_arcsec = %g make the "
                   "diffraction limit, lambda / D, %.2g pixels wide, but it must be from %g to %g; "
                   "check that they are in metres, nanometres and arcseconds",
                   self.aperture_m, self.wavelength_nm, self.pixel_arcsec, 1 / cutoff,
                   limits.min_sampling, limits.max_sampling);
}

/* Four digits are more than is known, and keep events and headers short. */
static double rounded(double value)
{
    const double scale = pow(10, fmax(3 - floor(log10(value)), 0));
    return round(value * scale) / scale;
}

lk_seeing lk_seeing_of_fit(lk_seeing_fit fit, lk_telescope telescope)
{
    lk_seeing seeing = LK_UNKNOWN_SEEING;
    if (!fit.is_reliable)
        return seeing;
    seeing.lambda_over_r0_px = rounded(fit.d_over_r0 / fit.cutoff);
    if (lk_telescope_optics(telescope).cutoff == 0)
        return seeing;
    /* In Kolmogorov turbulence r0 grows with the wavelength to the power 6/5. */
    const double to_standard =
        pow(limits.standard_wavelength_nm / telescope.wavelength_nm, 6.0 / 5);
    seeing.d_over_r0 = rounded(fit.d_over_r0);
    seeing.r0_cm = rounded(100 * telescope.aperture_m / fit.d_over_r0 * to_standard);
    return seeing;
}
