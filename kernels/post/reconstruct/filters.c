#include "kernels/post/reconstruct/filters.h"

#include "kernels/post/seeing/speckle_model.h"

static const struct {
    double
        crossover; /* Below this frequency, in cycles per pixel, the image is the aligned mean. */
    double min_signal;    /* The signal ends where it has under this share of the noise's power, */
    double min_coherence; /* or where A has under this many times the power of its error. */
    double reach_margin;  /* The image is cut off at this multiple of that frequency, */
    double min_reach;     /* but not below this one. */
    double
        telescope_floor; /* The telescope is not undone where its squared transfer is below this. */
} limits = {
    .crossover = 0.014,
    .min_signal = 0.03,
    .min_coherence = 3,
    .reach_margin = 1.3,
    .min_reach = 0.1,
    .telescope_floor = 0.01,
};

static double reach_of(const lk_ring_sums *rings)
{
    int ring = 2;
    while (ring < LK_TILE_RINGS - 1 &&
           rings->of[LK_RING_SIGNAL][ring] >= limits.min_signal * rings->of[LK_RING_NOISE][ring] &&
           rings->of[LK_RING_RESULT][ring] >=
               limits.min_coherence * rings->of[LK_RING_VARIANCE][ring])
        ring++;
    return fmax(limits.reach_margin * ring / LK_TILE, limits.min_reach);
}

lk_optics lk_complete_optics(lk_optics optics, const lk_ring_sums *rings)
{
    if (optics.cutoff == 0)
        optics.cutoff = fmin(reach_of(rings), 0.5);
    return optics;
}

void lk_design_filters(lk_detail_filters *filters, const lk_ring_sums *rings, lk_optics optics,
                       lk_seeing_fit seeing, bool remove_telescope)
{
    const double reach = reach_of(rings);
    for (int i = 1; i < LK_FILTER_SAMPLES; i++) {
        const double k = (double)i / LK_FILTER_SAMPLES_PER_CYCLE, q = k / optics.cutoff;
        const double low = exp(-pow(k / limits.crossover, 2));
        double gain =
            lk_speckle_gain(optics.obstruction, seeing.d_over_r0, q) * exp(-pow(k / reach, 8));
        if (remove_telescope) {
            const double transfer = lk_telescope_transfer(optics.obstruction, q);
            gain *= (1 + limits.telescope_floor) * transfer /
                    (transfer * transfer + limits.telescope_floor);
        }
        filters->mean[i] = (float)((gain * low - 1) / (k * k));
        filters->mosaic[i] = (float)(gain * (1 - low) / (k * k));
    }
    filters->mean[0] = filters->mean[1];
    filters->mosaic[0] = filters->mosaic[1];
}
