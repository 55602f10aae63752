/* What can be learnt of a burst from its tiles' levels and powers alone, before any is aligned. */
#include "kernels/metric/clarity/records.h"

/* The rings that blur changes least, and whose power therefore measures a tile's contrast. */
enum { CONTRAST_RINGS = 3 };

/* Motion alone changes the level of an even texture by less than this share, in rms. */
static const double least_level_change = 0.01;

/* With more `centring`, a tile's light lies well inside it, and motion leaves the level alone. */
static const double compact_centring = 1.15;

/* Squared standard errors. A slope of contrast against level that is less significant is chance. */
static const double least_slope_significance = 6;

/* The most that a gain multiplies or divides by. Screening sets aside frames that need more. */
static const double most_gain = 4;

/* The usual rms of a burst's sharpness, as a share of its mean. */
static const double usual_spread = 0.3;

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
    for (int ring = 0; ring < LK_MIN(CONTRAST_RINGS, layout->rings); ring++)
        power += (double)record->power[ring] * lk_clarity_ring_bins(layout, ring) * (ring + 1) *
                 (ring + 1);
    return sqrt(power);
}

/* Contrast, over its mean, is 1 + slope * (inverse level, over its mean, less 1). */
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
    if (members < LK_CLARITY_QUORUM || !(mean_contrast > 0 && mean_inverse < HUGE_VAL))
        return none;

    double xx = 0, xy = 0, yy = 0;
    for (int i = 0; i < members; i++) {
        const double x = 1 / (lk_clarity_record_of(records, i, tile)->level * mean_inverse) - 1;
        const double y = contrast[i] / mean_contrast - 1;
        xx += x * x;
        xy += x * y;
        yy += y * y;
    }
    if (xy == 0 || (!compact && xx < members * least_level_change * least_level_change))
        return none;
    const double freedom = members - 2, explained = xy * xy / xx;
    const double chance = (least_slope_significance + 20 / freedom) * (yy - explained) / freedom;
    return (contrast_fit){xy / xx * fmax(1 - chance / explained, 0), mean_inverse};
}

static void set_gains(const lk_clarity_records *records, int tile, contrast_fit fit)
{
    for (int i = 0; i < records->members; i++) {
        lk_clarity_record *record = lk_clarity_record_of(records, i, tile);
        const double contrast =
            fit.slope ? 1 + fit.slope * (1 / (record->level * fit.mean_inverse) - 1) : 1;
        record->gain = (float)(1 / fmin(fmax(contrast, 1 / most_gain), most_gain));
        record->offset = (lk_clarity_move){0, 0};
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
        if (signal < LK_CLARITY_LEAST_POWER)
            continue;
        weight[ring] = (float)(layout->emphasis[ring] * (float)lk_clarity_ring_bins(layout, ring) *
                               signal / (signal * signal + noise * noise / 4));
        total += weight[ring] * signal;
    }
    for (int i = 0; i < records->members; i++) {
        lk_clarity_record *record = lk_clarity_record_of(records, i, tile);
        float power = 0;
        for (int ring = 0; ring < layout->rings; ring++)
            power += weight[ring] * (record->power[ring] - record->power[floor]);
        record->power_sharpness =
            total > 0 ? record->gain * (float)sqrt(fmax(power / total, 1e-4)) : 1;
    }
    return total;
}

/* A pattern waters down the spread of the powers, so only their order and spacing are kept. */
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
    const double scale = usual_spread / (sqrt(variance) + 1e-4 * mean + LK_CLARITY_LEAST_POWER);
    for (int i = 0; i < members; i++)
        *lk_clarity_frame_of(records, i) =
            (lk_clarity_frame){.amplitude = (float)fmax(1 + scale * (sharpness[i] - mean), 0.1)};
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
        records->tile_weight[tile] = powf(fminf(centring, 1), 4);
        set_gains(records, tile, fit_contrast(layout, records, tile, centring > compact_centring));
        const double weight = records->tile_weight[tile] * compare_powers(layout, records, tile);
        for (int i = 0; i < records->members; i++)
            sharpness[i] += weight * lk_clarity_record_of(records, i, tile)->power_sharpness;
    }
    guess_amplitudes(records, sharpness);
}
