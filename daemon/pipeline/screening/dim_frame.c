/*
 * The bias is seldom known, so a level alone does not say how far the light has fallen. A target on
 * the sky is measured by its flux above the sky, which seeing does not change. A field that is all
 * lit is measured by its contrast, which blur lowers too, so its level must have fallen as well.
 *
 * Frames are held against the clear ones, however few those are. A flare or stray light also makes
 * a frame brighter, but leaves the rest of the scene as it was.
 */
#include "daemon/pipeline/screening/dim_frame.h"

/* Shares of the clear frames' light. */
static const float DIM = 0.32f;        /* cloud may halve the light, and so may a change of gain */
static const float DIMMER = 0.67f;     /* frames that outshine the usual one so far are clearer */
static const float UNDER_HALF = 0.48f; /* less than thin cloud leaves */
static const float FAR_DIMMER = 0.15f; /* of the contrast; less than blur and thin cloud leave */

static const float FAINTEST = 200;       /* a target's whole flux, in deviations of a cell */
static const float SMALL_TARGET = 0.15f; /* of the cells */

enum {
    SHORT_BURST = 10,      /* frames; in a longer one, a lone bright frame is taken for a glitch */
    STAR_CELLS = 4,        /* the most that are brighter than a star's average cell */
    SEEING_CELLS = 8,      /* by which seeing may make a small target larger */
    VOTERS = 15,           /* frames that say whether the brighter ones have a flare */
    LEAST_CELLS = 6 * 6,   /* that show a picture's shape */
    AMPLE_CELLS = 20 * 20, /* that show its background's texture too */
    LEAST_TWISTS = 8,      /* that measure a texture */
    TWIST_SPAN = 3,        /* cells; about a granule, so that blur changes such a twist little */
};

/* What frames are held against: the medians over some of them. */
typedef struct reference {
    const lk_frame_summary *typical; /* the one with the median mean */
    int count;
    lk_usual usual;
    float flux, contrast;
    float field; /* the level of the darker half or, if most are dim, half a bright frame's */
    bool has_sky;
} reference;

typedef struct dim_search {
    lk_frame_summaries *looks;
    const lk_cell_set *masked; /* the cells that the levels leave out, or NULL */
} dim_search;

static int cells_in(lk_grid grid)
{
    return grid.down * grid.across;
}

static reference reference_of(const dim_search *self, const int *places, int count)
{
    const lk_frame_summaries *looks = self->looks;
    reference out = {&looks->of[places[0]], count,
                     .usual = lk_frame_summaries_medians(looks, places, count)};
    float bottoms[LK_SAMPLE], fluxes[LK_SAMPLE], contrasts[LK_SAMPLE];
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *look = &looks->of[places[i]];
        bottoms[i] = look->bottom;
        fluxes[i] = look->flux;
        contrasts[i] = look->top - look->bottom;
        if (look->mean == out.usual.mean)
            out.typical = look;
    }
    out.flux = lk_quantile(fluxes, count, 0.5f);
    out.contrast = lk_quantile(contrasts, count, 0.5f);
    out.field = fmaxf(out.usual.bottom, lk_quantile(bottoms, count, 0.8f) / 2);
    out.has_sky = !self->masked &&
                  (cells_in(looks->grid) >= LEAST_CELLS || lk_usual_has_sky(&out.usual)) &&
                  lk_frame_summary_has_sky(out.typical, looks);
    return out;
}

/*
 * The deviation of a frame's scene, from its mean twist less that of noise; 0 if it is mostly
 * noise. With `sky_only`, that is among the cells that are darkest in `guide`, and have no
 * small target of the frame's own.
 */
static float texture_of(const dim_search *self, const lk_frame_summary *look,
                        const lk_frame_summary *guide, bool sky_only)
{
    const lk_grid grid = self->looks->grid;
    const float sky =
        self->looks->black + guide->bottom + 2 * lk_frame_summary_cell_noise(guide, grid);
    const float target =
        sky_only && lk_frame_summary_lit_share(look) < SMALL_TARGET
            ? self->looks->black + look->mean + 3 * lk_frame_summary_cell_noise(look, grid)
            : INFINITY;
    float cells[LK_GRID][LK_GRID] = {0}, sum = 0, count = 0;
    for (int y = 0; y < grid.down; y++) {
        for (int x = 0; x < grid.across; x++) {
            const bool left_out = (sky_only && guide->survey->cells[y][x] >= sky) ||
                                  look->survey->cells[y][x] > target ||
                                  (self->masked && self->masked->has[y][x]);
            cells[y][x] = left_out ? NAN : look->survey->cells[y][x];
        }
    }
    for (int y = TWIST_SPAN; y < grid.down; y++) {
        const float *upper = cells[y - TWIST_SPAN], *lower = cells[y];
        for (int x = TWIST_SPAN; x < grid.across; x++) {
            const float twist = lower[x] - lower[x - TWIST_SPAN] - upper[x] + upper[x - TWIST_SPAN];
            sum += isnan(twist) ? 0 : fabsf(twist) / 2;
            count += isnan(twist) ? 0.0f : 1.0f;
        }
    }
    if (count < LEAST_TWISTS)
        return 0;
    const float texture = sum / count * sqrtf((float)M_PI / 2);
    const float noise = lk_frame_summary_quiet_noise(look, grid);
    const float chance = 1.15f + 3 / sqrtf(count); /* the errors of the noise, and of the mean */
    return texture > chance * noise ? sqrtf(texture * texture - noise * noise) : 0;
}

/*
 * Whether the background of `clear` shows a scene that has not faded in `look`, as it would if that
 * had only this share of the light. The square root is half way to not fading at all.
 */
static bool keeps_background(const dim_search *self, const lk_frame_summary *look,
                             const reference *clear, float share)
{
    /* A target may have moved, so a frame that shows one says itself where its sky is. */
    const lk_frame_summary *bright = clear->typical;
    const lk_frame_summary *guide =
        clear->has_sky && lk_frame_summary_has_sky(look, self->looks) ? look : bright;
    const float texture = texture_of(self, look, guide, clear->has_sky);
    return texture > 0 && texture > sqrtf(share) * texture_of(self, bright, bright, clear->has_sky);
}

/* The highest run in the row of cells that has the brightest cell, above the sky. */
static float star_peak(const lk_frame_summaries *looks, const lk_frame_summary *look)
{
    float brightest = -INFINITY, peak = 0;
    for (int y = 0; y < looks->grid.down; y++) {
        for (int x = 0; x < looks->grid.across; x++) {
            if (look->survey->cells[y][x] > brightest) {
                brightest = look->survey->cells[y][x];
                peak = look->survey->peaks[y];
            }
        }
    }
    return peak - looks->black - look->bottom;
}

/*
 * Whether seeing alone may have lowered a star's flux to that share. A run's level leaves out its
 * highest pixel, which has most of a very sharp star; and a blurred one sinks into a sky that the
 * camera clips at black.
 */
static bool is_changed_by_seeing(const lk_frame_summaries *looks, const lk_frame_summary *look,
                                 const lk_frame_summary *star, float share)
{
    if (lk_frame_summary_cells_above(star, looks, star->target) > STAR_CELLS)
        return false;
    const float sky = looks->black + look->bottom;
    const float margin = 8 * lk_frame_summary_quiet_noise(look, looks->grid) + look->flux / 4;
    if (sky - look->survey->lowest <= margin && share > DIM * DIM)
        return true;
    return star_peak(looks, look) > 0.75f * star_peak(looks, star) ||
           look->survey->highest - sky >
               1.2 * (star->survey->highest - looks->black - star->bottom);
}

/* The size of the target in cells, where it has over three quarters of its average height. */
static int target_cells(const lk_frame_summaries *looks, const lk_frame_summary *look)
{
    return lk_frame_summary_cells_above(look, looks, 0.25f * look->bottom + 0.75f * look->target);
}

/* Whether `look` shows the same target fainter: not a part of it, nor the disk around a flare. */
static bool is_outshone(const lk_frame_summaries *looks, const lk_frame_summary *look,
                        const lk_frame_summary *brighter, float share)
{
    const float height = look->target - look->bottom;
    if (height < 6 * lk_frame_summary_cell_noise(look, looks->grid))
        return true;
    const int cells = target_cells(looks, look);
    const int leeway = lk_frame_summary_lit_share(look) > SMALL_TARGET ? 1 : SEEING_CELLS;
    const float raised = brighter->bottom + height / share / 2;
    return 5 * lk_frame_summary_cells_above(brighter, looks, raised) >= 4 * cells &&
           2 * cells <= 3 * target_cells(looks, brighter) + 2 * leeway;
}

static bool has_lost_flux(const dim_search *self, const lk_frame_summary *look,
                          const reference *clear, float share)
{
    const lk_frame_summaries *looks = self->looks;
    if (look->flux >= share * clear->flux)
        return false;
    /* Blur can flatten a wide target or sink a faint one in noise, but leaves the mean as it was.
     */
    const float noise = lk_frame_summary_cell_noise(look, looks->grid);
    const float lost = clear->flux - look->flux, fall = clear->usual.mean - look->mean;
    if (fall < lost / 2 &&
        (clear->flux < 3 * noise || lk_frame_summary_lit_share(clear->typical) > SMALL_TARGET))
        return false;
    /* For the faintest, a sky or a bias that has fallen is no such proof. */
    if (fall > 2 * lost && clear->flux * (float)cells_in(looks->grid) < FAINTEST * noise)
        return false;
    return is_outshone(looks, look, clear->typical, share) &&
           !is_changed_by_seeing(looks, look, clear->typical, look->flux / clear->flux);
}

/* Whether `clear` has a flare, going by most of the frames that have far less flux. */
static bool is_flare(const dim_search *self, const reference *clear)
{
    const lk_frame_summaries *looks = self->looks;
    int fainter[LK_MAX_FRAMES], places[VOTERS], count = 0, votes = 0;
    for (int i = 0; i < looks->count; i++)
        if (looks->of[i].flux < DIM * clear->flux)
            fainter[count++] = i;
    count = lk_sample(count, VOTERS, places);
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *look = &looks->of[fainter[places[i]]];
        votes += keeps_background(self, look, clear, look->flux / clear->flux);
    }
    return 2 * votes >= count;
}

/* A lit field's darker parts can pass for sky, until cloud takes far more light than sky has. */
static bool is_on_sky(const lk_frame_summary *look, const reference *clear)
{
    return clear->has_sky && (lk_frame_summary_lit_share(clear->typical) <= SMALL_TARGET ||
                              clear->usual.bottom - look->bottom < clear->contrast / 2);
}

/* Whether the mean has fallen by more than the scene's moving about could make it. */
static bool has_lost_level(const lk_frame_summary *look, const reference *clear)
{
    return clear->usual.mean - look->mean > 0.75f * clear->contrast;
}

/* Whether the cells vary no more than noise makes them, leaving aside whole rows and columns. */
static bool is_only_noise(const lk_frame_summary *look, lk_grid grid)
{
    float squares = 0, count = 0;
    for (int y = 1; y < grid.down; y++) {
        for (int x = 1; x < grid.across; x++) {
            const float twist = lk_frame_summary_twist(look, y, x);
            squares += isnan(twist) ? 0 : twist * twist;
            count += isnan(twist) ? 0.0f : 1.0f;
        }
    }
    return sqrtf(squares / count) <= 1.15f * lk_frame_summary_cell_noise(look, grid);
}

/* Whether the cells of two frames correlate closely. */
static bool is_same_picture(const lk_frame_summaries *looks, const lk_frame_summary *a,
                            const lk_frame_summary *b)
{
    double product = 0, a_squares = 0, b_squares = 0;
    for (int y = 0; y < looks->grid.down; y++) {
        for (int x = 0; x < looks->grid.across; x++) {
            const double in_a = a->survey->cells[y][x] - looks->black - a->mean;
            const double in_b = b->survey->cells[y][x] - looks->black - b->mean;
            if (!isnan(in_a + in_b)) {
                product += in_a * in_b;
                a_squares += in_a * in_a;
                b_squares += in_b * in_b;
            }
        }
    }
    return product > 0.9 * sqrt(a_squares * b_squares);
}

/* A small frame has too little background to tell a flare by, so more must speak against one. */
static bool may_be_small_flare(const lk_frame_summaries *looks, const lk_frame_summary *look,
                               const reference *clear)
{
    if (is_same_picture(looks, look, clear->typical))
        return false;
    const bool is_empty = is_only_noise(look, looks->grid) && look->flux < DIM * DIM * clear->flux;
    return clear->typical->flaring ||
           (clear->has_sky && !lk_frame_summary_has_sky(look, looks) && !is_empty);
}

/* Whether `look` has under two thirds of the light of the frame at that place. */
static bool is_dimmer(const dim_search *self, const lk_frame_summary *look, int place)
{
    const lk_frame_summaries *looks = self->looks;
    const lk_frame_summary *other = &looks->of[place];
    const float contrast = (look->top - look->bottom) / (other->top - other->bottom);
    if (other->mean <= look->mean || (contrast >= DIMMER && look->flux >= DIMMER * other->flux))
        return false;
    const reference clear = reference_of(self, &place, 1);

    if (cells_in(looks->grid) < AMPLE_CELLS && may_be_small_flare(looks, look, &clear))
        return false;
    if (is_on_sky(look, &clear))
        return has_lost_flux(self, look, &clear, DIMMER) &&
               !keeps_background(self, look, &clear, look->flux / clear.flux);
    return contrast < DIMMER &&
           other->mean - look->mean > 4 * lk_frame_summary_cell_noise(other, looks->grid) &&
           has_lost_level(look, &clear) && !keeps_background(self, look, &clear, contrast);
}

/* Whether much of the target is clipped, so that the frame cannot say how much light there is. */
static bool is_overexposed(const lk_frame_summaries *looks, const lk_frame_summary *look)
{
    const float ceiling = look->peak - 0.01f * fabsf(look->peak - look->bottom);
    return look->clipped &&
           4 * lk_frame_summary_cells_above(look, looks, ceiling) > target_cells(looks, look);
}

/* Starts from the usual frames, and moves on to those that outshine them while there are any. */
static reference find_clear(const dim_search *self)
{
    const lk_frame_summaries *looks = self->looks;
    int places[LK_SAMPLE], brighter[LK_MAX_FRAMES];
    reference clear =
        reference_of(self, places, lk_frame_summaries_sample_quiet(looks, LK_SAMPLE, places));
    for (;;) {
        int count = 0;
        for (int i = 0; i < looks->count; i++)
            if (is_dimmer(self, clear.typical, i) && !is_overexposed(looks, &looks->of[i]))
                brighter[count++] = i;
        if (count < (looks->count > SHORT_BURST ? 2 : 1) || cells_in(looks->grid) < LEAST_CELLS)
            return clear;
        count = lk_sample(count, LK_SAMPLE, places);
        for (int i = 0; i < count; i++)
            places[i] = brighter[places[i]];
        clear = reference_of(self, places, count);
    }
}

/* A contrast without that of noise, whose halves lie 1.6 deviations apart. */
static float scene_contrast(const dim_search *self, float contrast, const lk_frame_summary *look)
{
    /* The seams would take a mask's edge for noise. */
    const float noise =
        self->masked ? 0 : 1.6f * lk_frame_summary_quiet_noise(look, self->looks->grid);
    return sqrtf(fmaxf(contrast * contrast - noise * noise, 0));
}

/*
 * The level at which the contrast would be gone, going by the frames whose level has fallen; 0 if
 * they are too few. Blur changes each one's contrast, so the fewer they are, the lower it is put.
 */
static float estimate_bias(const dim_search *self, const reference *clear)
{
    const lk_frame_summaries *looks = self->looks;
    int faded[LK_MAX_FRAMES], places[LK_SAMPLE], count = 0;
    for (int i = 0; i < looks->count; i++)
        if (has_lost_level(&looks->of[i], clear))
            faded[count++] = i;
    if (count < 3)
        return 0;
    count = lk_sample(count, LK_SAMPLE, places);
    const float margin = 1 + 0.7f * sqrtf(1 / (float)count + 1 / (float)clear->count);
    const float full = scene_contrast(self, clear->contrast, clear->typical);
    float slopes[LK_SAMPLE]; /* the share of the light that one count stands for */
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *look = &looks->of[faded[places[i]]];
        const float left = scene_contrast(self, look->top - look->bottom, look) / full;
        slopes[i] = (1 - margin * left) / (clear->usual.mean - look->mean);
    }
    const float slope = lk_quantile(slopes, count, 0.5f);
    return full > 0 && slope > 0 ? fmaxf(clear->usual.mean - 1 / slope, 0) : 0;
}

/* For a field that is all lit. The less its level shows, the more its contrast must. */
static bool has_faded(const lk_frame_summary *look, const reference *clear, float bias)
{
    const lk_usual *usual = &clear->usual;
    const float contrast = look->top - look->bottom, full = clear->contrast;
    if (bias > 0 && contrast < UNDER_HALF * full && look->top - bias < DIM * (usual->top - bias))
        return true;
    if (contrast >= DIM * full || look->mean - look->bottom >= DIM * (usual->mean - usual->bottom))
        return false;
    return look->top < UNDER_HALF * usual->top ||
           (contrast < FAR_DIMMER * full && look->top < usual->bottom - full);
}

/* The level alone counts only if it stands clear of the noise, as one about zero does not. */
static bool is_far_under(const lk_frame_summary *look, float field)
{
    return look->top < DIM * field && field > 0 && field * field > 3 * look->variance;
}

static void mark_dim(const dim_search *self)
{
    lk_frame_summaries *looks = self->looks;
    const reference clear = find_clear(self);
    const float bias = estimate_bias(self, &clear);
    const bool has_target = clear.has_sky && !is_flare(self, &clear);
    for (lk_frame_summary *look = looks->of; look < looks->of + looks->count; look++) {
        const bool has_lost_light = is_on_sky(look, &clear)
                                        ? has_target && has_lost_flux(self, look, &clear, DIM)
                                        : has_faded(look, &clear, bias);
        if (has_lost_light || is_far_under(look, clear.field))
            look->fault = is_only_noise(look, looks->grid) ? "blank" : "dim";
    }
}

/* The cells of a set and those that touch them. */
static lk_cell_set with_neighbours(const lk_cell_set *cells, lk_grid grid)
{
    lk_cell_set out = {0};
    for (int y = 0; y < grid.down; y++) {
        for (int x = 0; x < grid.across; x++) {
            for (int row = LK_MAX(y - 1, 0); row <= LK_MIN(y + 1, grid.down - 1); row++)
                for (int col = LK_MAX(x - 1, 0); col <= LK_MIN(x + 1, grid.across - 1); col++)
                    out.has[y][x] |= cells->has[row][col];
            out.count += out.has[y][x];
        }
    }
    return out;
}

void lk_find_dim(lk_frame_summaries *looks)
{
    mark_dim(&(dim_search){looks, NULL});

    /* Zeros around the field make its bias pass for light, so it is also judged without them. */
    const lk_cell_set constant = lk_frame_summaries_constant_cells(looks);
    if (constant.count == 0)
        return;
    const lk_cell_set masked = with_neighbours(&constant, looks->grid);
    if (8 * masked.count > 7 * cells_in(looks->grid))
        return;
    lk_frame_summaries_measure_without(looks, &masked);
    mark_dim(&(dim_search){looks, &masked});
    lk_frame_summaries_measure_without(looks, &(lk_cell_set){0});
}
