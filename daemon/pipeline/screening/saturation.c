/* The screening rules for saturated frames, whose field is at the camera's highest level. */
#include "daemon/pipeline/screening/rules.h"

static const struct {
    double tolerance; /* A cell within this share of a saturation level is at that level. */
    float min_saturated_share; /* A frame is saturated if more than this share of its cells is. */
    /* A converter's full scale is below a power of two by at most that power divided by this. */
    float full_scale_divisor;
    /* Levels that differ by less than this share are equal but for rounding to float. */
    double rounding;
    /* More than this share of the cells must be exactly at a guessed full scale. */
    float min_noiseless_share;

    /* A clipped frame is suspect if its `bright_mean` exceeds the median by this share. */
    float min_brightening;
    /* A lit field is tested only if it covers more than this share of the cells. */
    double min_lit_share;
    /* More than this much of the lit field must be clipped. */
    int min_clipped_percent;
} limits = {
    .tolerance = 0.01,
    .min_saturated_share = 0.9f,
    .full_scale_divisor = 512,
    .rounding = 1e-6,
    .min_noiseless_share = 0.5f,
    .min_brightening = 0.05f,
    .min_lit_share = 0.125,
    .min_clipped_percent = 80,
};

lk_saturation lk_saturation_of(lk_pixel_type type, double setting)
{
    static const double largest[LK_PIXEL_TYPES] = {
        [LK_UINT8] = UINT8_MAX, [LK_UINT16] = UINT16_MAX, [LK_INT16] = INT16_MAX,
        [LK_INT32] = INT32_MAX, [LK_UINT32] = UINT32_MAX, [LK_FLOAT32] = HUGE_VAL,
        [LK_FLOAT64] = HUGE_VAL};
    const bool is_configured = setting > 0;
    return (lk_saturation){fmin(is_configured ? setting : HUGE_VAL, largest[type]), is_configured,
                           -INFINITY};
}

/* A frame's level is the median of nine cells, which no counter or line of metadata can move. */
float lk_median_level(const lk_frame_stats *stats, lk_grid grid)
{
    float levels[9];
    int count = 0;
    for (int y = 1; y <= 3; y++) {
        for (int x = 1; x <= 3; x++) {
            levels[count] = stats->cells[y * grid.down / 4][x * grid.across / 4];
            count += !isnan(levels[count]);
        }
    }
    const float level = count > 0 ? lk_quantile(levels, count, 0.5f) : (float)stats->lowest;
    return isfinite(level) ? level : -INFINITY;
}

/* Returns the share of the known cells that lie from `from` to `to`, or NaN if none is known. */
static float share_between(const lk_frame_stats *stats, double from, double to)
{
    const float low = (float)from, high = (float)to;
    int known = 0, between = 0;
    for (int y = 0; y < LK_GRID; y++) {
        for (int x = 0; x < LK_GRID; x++) {
            known += !isnan(stats->cells[y][x]);
            between += (stats->cells[y][x] >= low) & (stats->cells[y][x] <= high);
        }
    }
    return (float)between / (float)known;
}

static bool is_filled_to(const lk_frame_stats *stats, double level)
{
    return stats->highest >= level &&
           (stats->lowest >= level || share_between(stats, level - limits.tolerance * fabs(level),
                                                    HUGE_VAL) > limits.min_saturated_share);
}

/* Cameras stop a count or two short of a power of two, and may shift that left to fill 16 bits. */
bool lk_is_full_scale(float level)
{
    static const float scales[] = {1 << 10, 1 << 12, 1 << 14, 1 << 15, 1 << 16};
    for (int i = 0; i < LK_LENGTH(scales); i++)
        if (level < scales[i] && level >= scales[i] - scales[i] / limits.full_scale_divisor)
            return true;
    return false;
}

bool lk_is_saturated(const lk_frame_stats *stats, const lk_saturation *saturation)
{
    if (is_filled_to(stats, saturation->level))
        return true;
    if (saturation->is_configured || !lk_is_full_scale(saturation->brightest))
        return false;

    /* Light that only happens to be at full scale still has noise, but clipped light has none. */
    const double level = roundf(saturation->brightest), rounding = limits.rounding * level;
    return is_filled_to(stats, level) &&
           (stats->lowest == stats->highest ||
            share_between(stats, level - rounding, level + rounding) > limits.min_noiseless_share);
}

/*
 * Returns whether `frame` is at its highest value wherever `typical` is lit, as inside a field
 * stop. Cells that are as bright in `typical` do not count, since that disk is overexposed on
 * purpose.
 */
static bool is_clipped_where_lit(const lk_frame_summaries *summaries, const lk_frame_summary *frame,
                                 const lk_frame_summary *typical)
{
    const float ceiling =
        (float)(frame->stats->highest - limits.tolerance * fabs(frame->stats->highest));
    const float lit_level = summaries->black + (typical->mean + typical->bright_mean) / 2;
    int lit = 0, clipped = 0;
    for (int y = 0; y < summaries->grid.down; y++) {
        for (int x = 0; x < summaries->grid.across; x++) {
            const float cell = typical->stats->cells[y][x];
            lit += cell > lit_level;
            clipped += cell > lit_level && cell < ceiling && frame->stats->cells[y][x] >= ceiling;
        }
    }
    return lit > limits.min_lit_share * summaries->grid.down * summaries->grid.across &&
           100 * clipped > limits.min_clipped_percent * lit &&
           lk_frame_summary_has_sky(typical, summaries);
}

void lk_mark_clipped(lk_frame_summaries *summaries)
{
    const lk_frame_summary *end = summaries->frames + summaries->count,
                           *typical = summaries->frames;
    while (typical < end && !typical->clipped)
        typical++;
    if (typical == end)
        return;
    const lk_median_levels medians = lk_median_levels_of(summaries);
    for (typical = summaries->frames; typical < end - 1 && typical->mean != medians.mean;)
        typical++;
    for (lk_frame_summary *frame = summaries->frames; frame < end; frame++)
        if (frame->clipped &&
            frame->bright_mean >
                medians.bright_mean + limits.min_brightening * fabsf(medians.bright_mean) &&
            (is_filled_to(frame->stats, frame->stats->highest) ||
             is_clipped_where_lit(summaries, frame, typical)))
            frame->reason = "saturated";
}
