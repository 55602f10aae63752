#include "daemon/core/screening.h"

#include "daemon/core/target.h"
#include "daemon/core/tear.h"

/* Cloud may halve the light, and so may a change of gain. */
static const float DIM = 0.32f;
static const float UNDER_HALF = 0.48f, FAR_DIMMER = 0.15f;

/* The median of the dark, from a few pixels that are spread by the golden ratio. */
static float black_level(const lk_calibration *maps)
{
    if (!maps)
        return 0;
    const size_t pixels = (size_t)maps->shape.rows * maps->shape.cols;
    float darks[LK_SAMPLE];
    for (int i = 0; i < LK_SAMPLE; i++) {
        const float dark = maps->dark[(size_t)(fmod(0.618034 * i, 1) * (double)pixels)];
        darks[i] = isfinite(dark) ? dark : 0;
    }
    return lk_quantile(darks, LK_SAMPLE, 0.5f);
}

static double saturation_level(const lk_burst *burst)
{
    static const double largest[LK_PIXEL_TYPES] = {
        [LK_UINT8] = UINT8_MAX, [LK_UINT16] = UINT16_MAX, [LK_INT16] = INT16_MAX,
        [LK_INT32] = INT32_MAX, [LK_UINT32] = UINT32_MAX, [LK_FLOAT32] = HUGE_VAL,
        [LK_FLOAT64] = HUGE_VAL};
    const double given = burst->rules.recipe.saturation;
    return fmin(given > 0 ? given : HUGE_VAL, largest[burst->format.type]);
}

/* Whether nine cells in ten are at that level. */
static bool is_flooded(const lk_survey *survey, double level)
{
    const float least = (float)(level - 0.01 * fabs(level));
    int known = 0, flooded = 0;
    for (int y = 0; y < LK_GRID; y++) {
        for (int x = 0; x < LK_GRID; x++) {
            known += !isnan(survey->cells[y][x]);
            flooded += survey->cells[y][x] >= least;
        }
    }
    return 10 * flooded > 9 * known;
}

/* What needs no comparing of pictures. `before` is the last frame to have come, by index. */
static const char *plain_fault(const lk_survey *survey, double saturation, const lk_slot *slot,
                               const lk_slot *before)
{
    if (survey->highest >= saturation &&
        (survey->lowest >= saturation || is_flooded(survey, saturation)))
        return "saturated";
    if (survey->highest <= survey->lowest)
        return "blank";
    return before && lk_digest_equal(slot->digest, before->digest) ? "frozen" : NULL;
}

/* Whether the cells vary no more than noise makes them, leaving aside whole rows and columns. */
static bool is_only_noise(const lk_look *look, lk_grid grid)
{
    float squares = 0, count = 0;
    for (int y = 1; y < grid.down; y++) {
        for (int x = 1; x < grid.across; x++) {
            const float twist = lk_look_twist(look, y, x);
            squares += isnan(twist) ? 0 : twist * twist;
            count += isnan(twist) ? 0.0f : 1.0f;
        }
    }
    return sqrtf(squares / count) <= 1.15f * lk_look_cell_noise(look, grid);
}

/* The level of a usual frame's darker half or, if most frames are dim, half a bright one's. */
static float field_level(const lk_looks *looks)
{
    int places[LK_SAMPLE];
    float bottoms[LK_SAMPLE];
    const int count = lk_looks_sample_quiet(looks, LK_SAMPLE, places);
    for (int i = 0; i < count; i++)
        bottoms[i] = looks->of[places[i]].bottom;
    return fmaxf(lk_quantile(bottoms, count, 0.5f), lk_quantile(bottoms, count, 0.8f) / 2);
}

/*
 * The bias is seldom known, and hides how far the light has fallen. Contrast has no bias but falls
 * with blur too, unless it is against the sky; so the less the level shows, the more it must.
 */
static bool has_faded(const lk_look *look, const lk_usual *usual)
{
    const float contrast = look->top - look->bottom, usual_contrast = usual->top - usual->bottom;
    if (contrast >= DIM * usual_contrast ||
        look->mean - look->bottom >= DIM * (usual->mean - usual->bottom))
        return false;
    return look->top < UNDER_HALF * usual->top || (lk_usual_has_sky(usual) && usual->bottom >= 0) ||
           (contrast < FAR_DIMMER * usual_contrast && look->top < usual->bottom - usual_contrast);
}

/* The level counts only if it stands clear of the noise, as one about zero does not. */
static bool is_dim(const lk_look *look, const lk_usual *usual, float field)
{
    return (look->top < DIM * field && field > 0 && field * field > 3 * look->variance) ||
           has_faded(look, usual);
}

static void find_badly_lit(lk_looks *looks)
{
    const lk_usual usual = lk_looks_usual(looks);
    const float field = field_level(looks);
    for (lk_look *look = looks->of; look < looks->of + looks->count; look++) {
        if (is_dim(look, &usual, field))
            look->fault = is_only_noise(look, looks->grid) ? "blank" : "dim";
        else if (look->clipped && look->mean > usual.top + 0.05f * fabsf(usual.top) &&
                 is_flooded(look->survey, look->survey->highest))
            look->fault = "saturated"; /* at a level that nobody told us of */
    }
}

static void condemn(lk_slot *slot, const char *reason)
{
    slot->verdict = LK_INVALID;
    slot->reason = reason;
}

static void remove_faulty(lk_burst *burst, lk_looks *looks)
{
    int kept = 0;
    for (const lk_look *look = looks->of; look < looks->of + looks->count; look++) {
        if (look->fault)
            condemn(&burst->slots[look->index], look->fault);
        else
            looks->of[kept++] = *look;
    }
    looks->count = kept;
}

static void look_at_frames(lk_burst *burst, int group, const char *surveys, lk_looks *looks)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const double saturation = saturation_level(burst);
    looks->grid = lk_grid_of(shape.rows, shape.cols);
    looks->black = black_level(burst->rules.recipe.calibration);
    looks->count = 0;

    const lk_slot *before = NULL;
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->verdict != LK_UNRANKED || slot->group != group)
            continue;
        const lk_survey *survey = (const lk_survey *)(surveys + i * lk_survey_bytes(shape.rows));
        const char *fault =
            burst->rules.screen ? plain_fault(survey, saturation, slot, before) : NULL;
        if (fault)
            condemn(slot, fault);
        else
            lk_looks_add(looks, i, survey);
        before = slot;
    }
    lk_looks_find_flare(looks);
}

void lk_screen(lk_burst *burst, int group, const void *surveys, lk_looks *looks)
{
    /* Each rule compares only the frames that have passed those before it. */
    static void (*const rules[])(lk_looks *) = {find_badly_lit, lk_find_off_target, lk_find_torn};

    look_at_frames(burst, group, surveys, looks);
    for (int i = 0; burst->rules.screen && looks->count > 1 && i < LK_LENGTH(rules); i++) {
        rules[i](looks);
        remove_faulty(burst, looks);
    }
}
