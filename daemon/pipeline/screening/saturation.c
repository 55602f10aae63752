#include "daemon/pipeline/screening/saturation.h"

static const double NEAR = 0.01; /* a cell within this share of a ceiling is at it */

lk_ceiling lk_ceiling_of(lk_pixel_type type, double setting)
{
    static const double largest[LK_PIXEL_TYPES] = {
        [LK_UINT8] = UINT8_MAX, [LK_UINT16] = UINT16_MAX, [LK_INT16] = INT16_MAX,
        [LK_INT32] = INT32_MAX, [LK_UINT32] = UINT32_MAX, [LK_FLOAT32] = HUGE_VAL,
        [LK_FLOAT64] = HUGE_VAL};
    const bool given = setting > 0;
    return (lk_ceiling){fmin(given ? setting : HUGE_VAL, largest[type]), given, -INFINITY};
}

/* The median of nine cells, which a counter or a line of metadata does not move. */
void lk_ceiling_observe(lk_ceiling *self, const lk_frame_stats *survey, lk_grid grid)
{
    float levels[9];
    int count = 0;
    for (int y = 1; y <= 3; y++) {
        for (int x = 1; x <= 3; x++) {
            levels[count] = survey->cells[y * grid.down / 4][x * grid.across / 4];
            count += !isnan(levels[count]);
        }
    }
    const float level = count > 0 ? lk_quantile(levels, count, 0.5f) : (float)survey->lowest;
    if (isfinite(level))
        self->brightest = fmaxf(self->brightest, level);
}

/* The share of the known cells that lie from `least` to `most`; NaN if none is known. */
static float share_between(const lk_frame_stats *survey, double least, double most)
{
    const float low = (float)least, high = (float)most;
    int known = 0, between = 0;
    for (int y = 0; y < LK_GRID; y++) {
        for (int x = 0; x < LK_GRID; x++) {
            known += !isnan(survey->cells[y][x]);
            between += (survey->cells[y][x] >= low) & (survey->cells[y][x] <= high);
        }
    }
    return (float)between / (float)known;
}

static bool is_flooded(const lk_frame_stats *survey, double level)
{
    return survey->highest >= level &&
           (survey->lowest >= level ||
            share_between(survey, level - NEAR * fabs(level), HUGE_VAL) > 0.9f);
}

/* Cameras stop a count or two short of a power of two, and may shift that left to fill 16 bits. */
static bool is_full_scale(float level)
{
    static const float scales[] = {1 << 10, 1 << 12, 1 << 14, 1 << 15, 1 << 16};
    for (int i = 0; i < LK_LENGTH(scales); i++)
        if (level < scales[i] && level >= scales[i] - scales[i] / 512)
            return true;
    return false;
}

bool lk_is_saturated(const lk_frame_stats *survey, const lk_ceiling *ceiling)
{
    if (is_flooded(survey, ceiling->level))
        return true;
    if (ceiling->given || !is_full_scale(ceiling->brightest))
        return false;

    /* Light that only happens to be at that level has noise. */
    const double level = roundf(ceiling->brightest), rounding = 1e-6 * level;
    return is_flooded(survey, level) &&
           (survey->lowest == survey->highest ||
            share_between(survey, level - rounding, level + rounding) > 0.5f);
}

/*
 * Whether a frame is at its highest value where `usual` is lit, as inside a field stop. A disk that
 * is overexposed in the usual frame too is so on purpose.
 */
static bool is_flooded_where_lit(const lk_frame_summaries *looks, const lk_frame_summary *look,
                                 const lk_frame_summary *usual)
{
    const float ceiling = (float)(look->survey->highest - NEAR * fabs(look->survey->highest));
    const float least = looks->black + (usual->mean + usual->top) / 2;
    int lit = 0, flooded = 0;
    for (int y = 0; y < looks->grid.down; y++) {
        for (int x = 0; x < looks->grid.across; x++) {
            const float cell = usual->survey->cells[y][x];
            lit += cell > least;
            flooded += cell > least && cell < ceiling && look->survey->cells[y][x] >= ceiling;
        }
    }
    return 8 * lit > looks->grid.down * looks->grid.across && 10 * flooded > 8 * lit &&
           lk_frame_summary_has_sky(usual, looks);
}

void lk_find_flooded(lk_frame_summaries *looks)
{
    const lk_frame_summary *end = looks->of + looks->count, *typical = looks->of;
    while (typical < end && !typical->clipped)
        typical++;
    if (typical == end)
        return;
    const lk_usual usual = lk_frame_summaries_usual(looks);
    for (typical = looks->of; typical < end - 1 && typical->mean != usual.mean;)
        typical++;
    for (lk_frame_summary *look = looks->of; look < end; look++)
        if (look->clipped && look->top > usual.top + 0.05f * fabsf(usual.top) &&
            (is_flooded(look->survey, look->survey->highest) ||
             is_flooded_where_lit(looks, look, typical)))
            look->fault = "saturated";
}
