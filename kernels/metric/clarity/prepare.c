/*
 * Clarity's step before alignment, on the host for every back end. It finds the members, their
 * gains and a first guess at their sharpness, from the tiles' levels and powers alone.
 */
#include "kernels/metric/clarity/records.h"

static const struct {
    /* Blur changes this many inner rings least, so their power measures a tile's contrast. */
    int contrast_rings;
    /* Motion alone changes the level of an even texture by less than this share, in rms. */
    double min_level_change;
    /* With more `centring`, a tile's light lies well inside, and motion leaves its level alone. */
    double compact_centring;
    /*
     * A slope of contrast against level is chance if its square, in squared standard errors, is
     * under `min_slope_significance` + `short_burst_significance` / degrees of freedom.
     */
    double min_slope_significance, short_burst_significance;
    /* A gain multiplies or divides by at most this. Screening rejects frames that need more. */
    double max_gain;
    /* A ring has half its weight when its signal is this share of the noise power. */
    double half_weight_snr;
    /* This floor on a tile's power over the mean keeps its square root real. */
    double min_relative_power;
    /*
     * A tile's weight falls as this power of a `centring` under 1, since a target at its edge moves
     * in and out.
     */
    float centring_exponent;
    double typical_rms;       /* of a burst's sharpness; the first amplitudes vary no more, */
    double min_amplitude_rms; /* and no less than this. */
    /* Sharpness that varies by less than this share is rounding, and is not scaled up. */
    double min_relative_rms;
    double min_amplitude; /* This floor keeps a first amplitude positive. */
} limits = {
    .contrast_rings = 3,
    .min_level_change = 0.01,
    .compact_centring = 1.15,
    .min_slope_significance = 6,
    .short_burst_significance = 20,
    .max_gain = 4,
    .half_weight_snr = 0.5,
    .min_relative_power = 1e-4,
    .centring_exponent = 4,
    .typical_rms = 0.3,
    .min_amplitude_rms = 0.02,
    .min_relative_rms = 1e-4,
    .min_amplitude = 0.1,
};

static void find_members(const lk_clarity_layout *layout, lk_clarity_records *records,
                         const bool *use)
{
    records->members = 0;
    for (int frame = 0; frame < records->frames; frame++) {
        bool measured = false;
        records->frame_of[records->members] = frame;
        for (int tile = 0; use[frame] && !measured && tile < layout->tiles; tile++)
            measured = lk_clarity_record_of(records, records->members, tile)->level > 0;
        records->members += measured;
    }
}

float lk_clarity_centring(const lk_clarity_records *records, int tile)
{
    double sum = 0;
    for (int i = 0; i < records->members; i++)
        sum += lk_clarity_record_of(records, i, tile)->centring;
    return (float)(sum / records->members);
}

static double contrast_of(const lk_clarity_layout *layout, const lk_clarity_record *record)
{
    double power = 0;
    for (int ring = 0; ring < LK_MIN(limits.contrast_rings, layout->rings); ring++)
        power += (double)record->power[ring] * lk_clarity_ring_bins(layout, ring) * (ring + 1) *
                 (ring + 1);
    return sqrt(power);
}

/* The fit is: contrast / mean contrast = 1 + `slope` * (inverse level / `mean_inverse` - 1). */
typedef struct contrast_fit {
    double slope, mean_inverse;
} contrast_fit;

/*
 * A tile was divided by its level, which includes the camera's bias and the sky. So when cloud or
 * scintillation takes light away, its contrast falls in proportion to the inverse of the level.
 */
static contrast_fit fit_contrast(const lk_clarity_layout *layout, const lk_clarity_records *records,
                                 int tile, bool compact)
{
    const int members = records->members;
    const contrast_fit none = {0, 1};
    double contrast[LK_MAX_FRAMES], mean_contrast = 0, mean_inverse = 0;
    for (int i = 0; i < members; i++) {
        const lk_clarity_record *record = lk_clarity_record_of(records, i, tile);
        contrast[i] = contrast_of(layout, record);
        mean_contrast += contrast[i] / members;
        mean_inverse += 1 / record->level / members;
    }
    if (members < LK_CLARITY_MIN_FRAMES || !(mean_contrast > 0 && mean_inverse < HUGE_VAL))
        return none;

    double xx = 0, xy = 0, yy = 0;
    for (int i = 0; i < members; i++) {
        const double x = 1 / (lk_clarity_record_of(records, i, tile)->level * mean_inverse) - 1;
        const double y = contrast[i] / mean_contrast - 1;
        xx += x * x;
        xy += x * y;
        yy += y * y;
    }
    if (xy == 0 || (!compact && xx < members * limits.min_level_change * limits.min_level_change))
        return none;
    const double freedom = members - 2, explained = xy * xy / xx;
    const double chance =
        (limits.min_slope_significance + limits.short_burst_significance / freedom) *
        (yy - explained) / freedom;
    return (contrast_fit){xy / xx * fmax(1 - chance / explained, 0), mean_inverse};
}

static void set_gains(const lk_clarity_records *records, int tile, contrast_fit fit)
{
    for (int i = 0; i < records->members; i++) {
        lk_clarity_record *record = lk_clarity_record_of(records, i, tile);
        const double contrast =
            fit.slope ? 1 + fit.slope * (1 / (record->level * fit.mean_inverse) - 1) : 1;
        record->gain = (float)(1 / fmin(fmax(contrast, 1 / limits.max_gain), limits.max_gain));
        record->offset = (lk_clarity_shift){0, 0};
    }
}

/*
 * Sets each member's `power_sharpness`. A fixed pattern adds the same power to every frame, so it
 * keeps their order. Returns the share of the tile's frequencies that rise above the noise.
 */
static double compare_powers(const lk_clarity_layout *layout, const lk_clarity_records *records,
                             int tile)
{
    const int floor = layout->rings;
    float sums[LK_CLARITY_RINGS] = {0}, weight[LK_CLARITY_RINGS] = {0};
    for (int i = 0; i < records->members; i++) {
        const lk_clarity_record *record = lk_clarity_record_of(records, i, tile);
        for (int ring = 0; ring < LK_CLARITY_RINGS; ring++)
            sums[ring] += record->power[ring] * record->gain * record->gain;
    }
    double total = 0;
    for (int ring = 0; ring < layout->rings; ring++) {
        const double noise = sums[floor] / (float)records->members;
        const double signal = sums[ring] / (float)records->members - noise;
        if (signal < LK_CLARITY_MIN_POWER)
            continue;
        weight[ring] =
            (float)(layout->emphasis[ring] * (float)lk_clarity_ring_bins(layout, ring) * signal /
                    (signal * signal +
                     noise * noise * (limits.half_weight_snr * limits.half_weight_snr)));
        total += weight[ring] * signal;
    }
    for (int i = 0; i < records->members; i++) {
        lk_clarity_record *record = lk_clarity_record_of(records, i, tile);
        float power = 0;
        for (int ring = 0; ring < layout->rings; ring++)
            power += weight[ring] * (record->power[ring] - record->power[floor]);
        record->power_sharpness =
            total > 0 ? record->gain * (float)sqrt(fmax(power / total, limits.min_relative_power))
                      : 1;
    }
    return total;
}

/*
 * A fixed pattern reduces the spread of the powers, but keeps their order. A small spread may also
 * be that of dust, whose contrast follows the light behind it. The amplitudes then vary even less,
 * or else the first fit would take the dust for the scene.
 */
static void guess_amplitudes(lk_clarity_records *records, const double *sharpness)
{
    const int members = records->members;
    double mean = 0, variance = 0;
    records->sharpest = 0;
    for (int i = 0; i < members; i++) {
        mean += sharpness[i] / members;
        if (sharpness[i] > sharpness[records->sharpest])
            records->sharpest = i;
    }
    for (int i = 0; i < members; i++)
        variance += (sharpness[i] - mean) * (sharpness[i] - mean) / members;
    const double spread = sqrt(variance) + limits.min_relative_rms * mean + LK_CLARITY_MIN_POWER;
    const double trusted = pow(spread / mean, 2) / limits.typical_rms;
    const double scale = fmax(fmin(trusted, limits.typical_rms), limits.min_amplitude_rms) / spread;
    for (int i = 0; i < members; i++)
        *lk_clarity_frame_of(records, i) = (lk_clarity_frame){
            .amplitude = (float)fmax(1 + scale * (sharpness[i] - mean), limits.min_amplitude)};
}

void lk_clarity_prepare(const lk_clarity_layout *layout, lk_clarity_records *records,
                        const bool *use)
{
    double sharpness[LK_MAX_FRAMES];
    find_members(layout, records, use);
    records->varies = false;
    if (records->members == 0)
        return;
    for (int i = 0; i < records->members; i++)
        sharpness[i] = 0;
    for (int tile = 0; tile < layout->tiles; tile++) {
        const float centring = lk_clarity_centring(records, tile);
        records->tile_weight[tile] = powf(fminf(centring, 1), limits.centring_exponent);
        set_gains(records, tile,
                  fit_contrast(layout, records, tile, centring > limits.compact_centring));
        const double weight = records->tile_weight[tile] * compare_powers(layout, records, tile);
        for (int i = 0; i < records->members; i++)
            sharpness[i] += weight * lk_clarity_record_of(records, i, tile)->power_sharpness;
    }
    guess_amplitudes(records, sharpness);
}
