/*
 * The screening rule for dim frames, in which cloud or a shutter has taken most of the light.
 *
 * The camera's bias is seldom known, so a level alone does not say how far the light has fallen. A
 * target on sky is measured by its flux above the sky, which seeing does not change. A field that
 * is all lit is measured by its contrast, `bright_mean` - `dark_mean`. Blur lowers that too, so the
 * field's level must have fallen as well.
 *
 * Frames are compared with the burst's clear frames, however few those are. A flare or stray light
 * also makes a frame brighter, but leaves the rest of the scene as it was.
 */
#include "daemon/pipeline/screening/rules.h"

enum {
    FLARE_VOTERS = 15, /* This many fainter frames vote on whether the bright ones have a flare. */
    /* Texture is measured over this many cells, about a granule, so that blur changes it little. */
    TEXTURE_SPAN = 3,
};

static const struct {
    /*
     * A dim frame has less than this share of the clear frames' light. Thin cloud may halve the
     * light, and so may a change of gain.
     */
    float dim_share;
    /* A frame is clearer than another that has less than this share of its light. */
    float clearer_share;
    float thin_cloud_share; /* Thin cloud leaves more than this share of the light. */
    /* Blur and thin cloud together leave more than this share of the contrast. */
    float blurred_contrast_share;
    /* A fall in `mean` of up to this share of the contrast is put down to the scene's motion. */
    float min_level_fall;
    float level_fall_sigmas; /* A fall in `mean` counts from this many times a cell's noise. */
    /* If most frames are dim, this quantile of `dark_mean` is still that of a clear one. */
    float bright_quantile;
    /* A level stands clear of the noise if its square is this many times `variance`. */
    float min_level_variances;
    int short_burst_frames; /* In a longer burst, a lone bright frame is taken for a glitch. */
    /* A cosmic ray and a far fainter star have less light than this many of the frame's highest
     * pixel. */
    double max_hit_pixels;

    float small_target_share; /* A small target lights less than this share of the cells. */
    /* A target's size is measured at this share of its mean height above the sky. */
    float target_edge_height;
    /* A target has a size only if its height is this many times a cell's noise. */
    float visible_target_sigmas;
    /* To count as the same, a target when brighter must cover this much of its fainter size. */
    int min_covered_percent;
    /* To count as the same, a target when fainter may be this many times as large. */
    double max_size_ratio;
    int seeing_cells; /* Seeing may add this many cells to a small target. */
    /* A target is faint, so blur may hide it, with a `flux` under this times a cell's noise. */
    float faint_flux_sigmas;
    /* A target is very faint under this total flux, in units of a cell's noise. */
    float faintest_flux_sigmas;
    /* A cell within this share of the target's height from `peak` is clipped. */
    float clip_tolerance;
    /* With more of its target clipped, a frame cannot measure the light. */
    double max_clipped_share;

    int max_star_cells; /* A star has at most this many cells above its `lit_mean`. */
    /*
     * Sky may be clipped at black if it exceeds the lowest pixel by less than `black_clip_sigmas`
     * times the noise, plus `black_clip_flux` times the frame's `flux`.
     */
    float black_clip_sigmas, black_clip_flux;
    float kept_run_peak; /* A star that keeps this share of its highest run has not faded. */
    /* A star whose highest pixel has grown by this factor is sharper, not fainter. */
    double sharper_pixel_peak;

    /* A cell is background up to this many times a cell's noise above `dark_mean`. */
    float sky_sigmas;
    /* A cell is part of a target from this many times a cell's noise above `mean`. */
    float lit_sigmas;
    float min_texture_samples; /* Fewer mixed differences do not measure a texture. */
    float noise_margin;        /* This factor is a margin on the estimate of a cell's noise. */
    /* A texture must also exceed the noise by this many standard errors of its mean. */
    float texture_sigmas;
    /* Cells that correlate better than this show the same picture. */
    double same_picture_correlation;
    int min_shape_cells;     /* A smaller grid does not show a picture's shape. */
    int min_texture_cells;   /* A smaller grid does not show the texture of the background. */
    double max_masked_share; /* With more of the cells masked, too few are left to test. */

    int min_bias_frames; /* Fewer faded frames give no estimate of the bias. */
    /* Blur is assumed to change one frame's contrast by this share. */
    float blur_contrast_spread;
} limits = {
    .dim_share = 0.32f,
    .clearer_share = 0.67f,
    .thin_cloud_share = 0.48f,
    .blurred_contrast_share = 0.15f,
    .min_level_fall = 0.75f,
    .level_fall_sigmas = 4,
    .bright_quantile = 0.8f,
    .min_level_variances = 3,
    .short_burst_frames = 10,
    .max_hit_pixels = 12,
    .small_target_share = 0.15f,
    .target_edge_height = 0.75f,
    .visible_target_sigmas = 6,
    .min_covered_percent = 80,
    .max_size_ratio = 1.5,
    .seeing_cells = 8,
    .faint_flux_sigmas = 3,
    .faintest_flux_sigmas = 200,
    .clip_tolerance = 0.01f,
    .max_clipped_share = 0.25,
    .max_star_cells = 4,
    .black_clip_sigmas = 8,
    .black_clip_flux = 0.25f,
    .kept_run_peak = 0.75f,
    .sharper_pixel_peak = 1.2,
    .sky_sigmas = 2,
    .lit_sigmas = 3,
    .min_texture_samples = 8,
    .noise_margin = 1.15f,
    .texture_sigmas = 3,
    .same_picture_correlation = 0.9,
    .min_shape_cells = 6 * 6,
    .min_texture_cells = 20 * 20,
    .max_masked_share = 0.875,
    .min_bias_frames = 3,
    .blur_contrast_spread = 0.7f,
};

/* The frames that count as clear, described by their medians. */
typedef struct reference {
    const lk_frame_summary *typical; /* The frame whose `mean` is the median. */
    int count;
    lk_median_levels medians;
    float flux, contrast;
    /* The median `dark_mean` or, if most frames are dim, half that of a clear frame. */
    float field;
    bool has_sky;
} reference;

typedef struct dim_search {
    lk_frame_summaries *summaries;
    const lk_cell_set *masked; /* The cells that the frames' levels leave out, or NULL. */
} dim_search;

static int cells_in(lk_grid grid)
{
    return grid.down * grid.across;
}

static reference reference_of(const dim_search *self, const int *positions, int count)
{
    const lk_frame_summaries *summaries = self->summaries;
    reference out = {&summaries->frames[positions[0]], count,
                     .medians = lk_median_levels_at(summaries, positions, count)};
    float dark_means[LK_MAX_SAMPLE], fluxes[LK_MAX_SAMPLE], contrasts[LK_MAX_SAMPLE];
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *frame = &summaries->frames[positions[i]];
        dark_means[i] = frame->dark_mean;
        fluxes[i] = frame->flux;
        contrasts[i] = frame->bright_mean - frame->dark_mean;
        if (frame->mean == out.medians.mean)
            out.typical = frame;
    }
    out.flux = lk_quantile(fluxes, count, 0.5f);
    out.contrast = lk_quantile(contrasts, count, 0.5f);
    out.field =
        fmaxf(out.medians.dark_mean, lk_quantile(dark_means, count, limits.bright_quantile) / 2);
    out.has_sky = !self->masked &&
                  (cells_in(summaries->grid) >= limits.min_shape_cells ||
                   lk_median_levels_have_sky(&out.medians)) &&
                  lk_frame_summary_has_sky(out.typical, summaries);
    return out;
}

/*
 * Returns the standard deviation of the texture in `frame`, from its mixed differences and without
 * the noise, or 0 if it is mostly noise. With `sky_only`, it uses only the cells that are
 * background in `guide` and are not part of a small target in `frame`.
 */
static float texture_of(const dim_search *self, const lk_frame_summary *frame,
                        const lk_frame_summary *guide, bool sky_only)
{
    const lk_grid grid = self->summaries->grid;
    const float sky = self->summaries->black + guide->dark_mean +
                      limits.sky_sigmas * lk_frame_summary_cell_noise(guide, grid);
    const float target = sky_only && lk_frame_summary_lit_share(frame) < limits.small_target_share
                             ? self->summaries->black + frame->mean +
                                   limits.lit_sigmas * lk_frame_summary_cell_noise(frame, grid)
                             : INFINITY;
    float cells[LK_GRID][LK_GRID] = {0}, sum = 0, count = 0;
    for (int y = 0; y < grid.down; y++) {
        for (int x = 0; x < grid.across; x++) {
            const bool left_out = (sky_only && guide->stats->cells[y][x] >= sky) ||
                                  frame->stats->cells[y][x] > target ||
                                  (self->masked && self->masked->has[y][x]);
            cells[y][x] = left_out ? NAN : frame->stats->cells[y][x];
        }
    }
    for (int y = TEXTURE_SPAN; y < grid.down; y++) {
        const float *upper = cells[y - TEXTURE_SPAN], *lower = cells[y];
        for (int x = TEXTURE_SPAN; x < grid.across; x++) {
            const float difference =
                lower[x] - lower[x - TEXTURE_SPAN] - upper[x] + upper[x - TEXTURE_SPAN];
            sum += isnan(difference) ? 0 : fabsf(difference) / 2;
            count += isnan(difference) ? 0.0f : 1.0f;
        }
    }
    if (count < limits.min_texture_samples)
        return 0;
    const float texture = sum / count * sqrtf((float)M_PI / 2);
    const float noise = lk_frame_summary_background_noise(frame, grid);
    const float chance = limits.noise_margin + limits.texture_sigmas / sqrtf(count);
    return texture > chance * noise ? sqrtf(texture * texture - noise * noise) : 0;
}

/*
 * Returns whether `frame` keeps more of the background's texture than it would with only `share` of
 * the light of `clear`. The threshold, the square root of `share`, is half way to not fading at
 * all.
 */
static bool keeps_background(const dim_search *self, const lk_frame_summary *frame,
                             const reference *clear, float share)
{
    /* A target may have moved, so a frame that shows one is its own guide to where the sky is. */
    const lk_frame_summary *bright = clear->typical;
    const lk_frame_summary *guide =
        clear->has_sky && lk_frame_summary_has_sky(frame, self->summaries) ? frame : bright;
    const float texture = texture_of(self, frame, guide, clear->has_sky);
    return texture > 0 && texture > sqrtf(share) * texture_of(self, bright, bright, clear->has_sky);
}

/* Returns the highest run above the sky, in the row of cells that has the brightest cell. */
static float star_peak(const lk_frame_summaries *summaries, const lk_frame_summary *frame)
{
    float brightest = -INFINITY, peak = 0;
    for (int y = 0; y < summaries->grid.down; y++) {
        for (int x = 0; x < summaries->grid.across; x++) {
            if (frame->stats->cells[y][x] > brightest) {
                brightest = frame->stats->cells[y][x];
                peak = frame->stats->peaks[y];
            }
        }
    }
    return peak - summaries->black - frame->dark_mean;
}

/*
 * Returns whether seeing alone may have lowered the flux in `frame` to `share` of that in `star`. A
 * run's level leaves out its highest pixel, which holds most of a very sharp star. And a blurred
 * star sinks into a sky that the camera clips at black.
 */
static bool is_changed_by_seeing(const lk_frame_summaries *summaries, const lk_frame_summary *frame,
                                 const lk_frame_summary *star, float share)
{
    if (lk_frame_summary_cells_above(star, summaries, star->lit_mean) > limits.max_star_cells)
        return false;
    const float sky = summaries->black + frame->dark_mean;
    const float margin =
        limits.black_clip_sigmas * lk_frame_summary_background_noise(frame, summaries->grid) +
        limits.black_clip_flux * frame->flux;
    if (sky - frame->stats->lowest <= margin && share > limits.dim_share * limits.dim_share)
        return true;
    return star_peak(summaries, frame) > limits.kept_run_peak * star_peak(summaries, star) ||
           frame->stats->highest - sky >
               limits.sharper_pixel_peak *
                   (star->stats->highest - summaries->black - star->dark_mean);
}

/* Returns the size of the target, in cells. */
static int target_cells(const lk_frame_summaries *summaries, const lk_frame_summary *frame)
{
    const float edge = (1 - limits.target_edge_height) * frame->dark_mean +
                       limits.target_edge_height * frame->lit_mean;
    return lk_frame_summary_cells_above(frame, summaries, edge);
}

/*
 * Returns whether `frame` shows the target of `brighter` with less light. It does not if it shows
 * only a part of that target, or the disk on which `brighter` has a flare.
 */
static bool is_same_target_fainter(const lk_frame_summaries *summaries,
                                   const lk_frame_summary *frame, const lk_frame_summary *brighter,
                                   float share)
{
    const float height = frame->lit_mean - frame->dark_mean;
    if (height < limits.visible_target_sigmas * lk_frame_summary_cell_noise(frame, summaries->grid))
        return true;
    const int cells = target_cells(summaries, frame);
    const int extra_cells =
        lk_frame_summary_lit_share(frame) > limits.small_target_share ? 1 : limits.seeing_cells;
    const float raised = brighter->dark_mean + height / share / 2;
    return 100 * lk_frame_summary_cells_above(brighter, summaries, raised) >=
               limits.min_covered_percent * cells &&
           cells <= limits.max_size_ratio * target_cells(summaries, brighter) + extra_cells;
}

/* Returns whether the target in `frame` has under `share` of the light that it has in `clear`. */
static bool has_lost_flux(const dim_search *self, const lk_frame_summary *frame,
                          const reference *clear, float share)
{
    const lk_frame_summaries *summaries = self->summaries;
    if (frame->flux >= share * clear->flux)
        return false;
    /* Blur can flatten a wide target or sink a faint one in noise, but leaves `mean` as it was. */
    const float noise = lk_frame_summary_cell_noise(frame, summaries->grid);
    const float lost = clear->flux - frame->flux, fall = clear->medians.mean - frame->mean;
    if (fall < lost / 2 && (clear->flux < limits.faint_flux_sigmas * noise ||
                            lk_frame_summary_lit_share(clear->typical) > limits.small_target_share))
        return false;
    /* If `mean` fell by far more than a very faint target explains, the sky or the bias changed. */
    if (fall > 2 * lost &&
        clear->flux * (float)cells_in(summaries->grid) < limits.faintest_flux_sigmas * noise)
        return false;
    return is_same_target_fainter(summaries, frame, clear->typical, share) &&
           !is_changed_by_seeing(summaries, frame, clear->typical, frame->flux / clear->flux);
}

/* Returns whether `clear` has a flare: most frames with far less flux keep their background. */
static bool is_flare(const dim_search *self, const reference *clear)
{
    const lk_frame_summaries *summaries = self->summaries;
    int fainter[LK_MAX_FRAMES], positions[FLARE_VOTERS], count = 0, votes = 0;
    for (int i = 0; i < summaries->count; i++)
        if (summaries->frames[i].flux < limits.dim_share * clear->flux)
            fainter[count++] = i;
    count = lk_sample_from(fainter, count, FLARE_VOTERS, positions);
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *frame = &summaries->frames[positions[i]];
        votes += keeps_background(self, frame, clear, frame->flux / clear->flux);
    }
    return 2 * votes >= count;
}

/*
 * Returns whether to measure `frame` as a target on sky. The darker parts of a lit field can look
 * like sky, but then cloud takes far more light from them than sky has.
 */
static bool is_on_sky(const lk_frame_summary *frame, const reference *clear)
{
    return clear->has_sky &&
           (lk_frame_summary_lit_share(clear->typical) <= limits.small_target_share ||
            clear->medians.dark_mean - frame->dark_mean < clear->contrast / 2);
}

/* Returns whether `mean` has fallen by more than the scene's motion explains. */
static bool has_lost_level(const lk_frame_summary *frame, const reference *clear)
{
    return clear->medians.mean - frame->mean > limits.min_level_fall * clear->contrast;
}

/* Returns whether the cells vary only by noise, apart from patterns of whole rows and columns. */
static bool is_only_noise(const lk_frame_summary *frame, lk_grid grid)
{
    float squares = 0, count = 0;
    for (int y = 1; y < grid.down; y++) {
        for (int x = 1; x < grid.across; x++) {
            const float difference = lk_frame_summary_mixed_difference(frame, y, x);
            squares += isnan(difference) ? 0 : difference * difference;
            count += isnan(difference) ? 0.0f : 1.0f;
        }
    }
    return sqrtf(squares / count) <= limits.noise_margin * lk_frame_summary_cell_noise(frame, grid);
}

static bool is_same_picture(const lk_frame_summaries *summaries, const lk_frame_summary *a,
                            const lk_frame_summary *b)
{
    double product = 0, a_squares = 0, b_squares = 0;
    for (int y = 0; y < summaries->grid.down; y++) {
        for (int x = 0; x < summaries->grid.across; x++) {
            const double in_a = a->stats->cells[y][x] - summaries->black - a->mean;
            const double in_b = b->stats->cells[y][x] - summaries->black - b->mean;
            if (!isnan(in_a + in_b)) {
                product += in_a * in_b;
                a_squares += in_a * in_a;
                b_squares += in_b * in_b;
            }
        }
    }
    return product > limits.same_picture_correlation * sqrt(a_squares * b_squares);
}

/*
 * Returns whether `clear` may differ from `frame` by a flare, in frames that are too small to show
 * a background.
 */
static bool may_be_small_flare(const lk_frame_summaries *summaries, const lk_frame_summary *frame,
                               const reference *clear)
{
    if (is_same_picture(summaries, frame, clear->typical))
        return false;
    const bool is_empty = is_only_noise(frame, summaries->grid) &&
                          frame->flux < limits.dim_share * limits.dim_share * clear->flux;
    return clear->typical->flaring ||
           (clear->has_sky && !lk_frame_summary_has_sky(frame, summaries) && !is_empty);
}

/* Returns whether `frame` has under `limits.clearer_share` of the light of that at `position`. */
static bool is_dimmer(const dim_search *self, const lk_frame_summary *frame, int position)
{
    const lk_frame_summaries *summaries = self->summaries;
    const lk_frame_summary *other = &summaries->frames[position];
    const float contrast =
        (frame->bright_mean - frame->dark_mean) / (other->bright_mean - other->dark_mean);
    if (other->mean <= frame->mean ||
        (contrast >= limits.clearer_share && frame->flux >= limits.clearer_share * other->flux))
        return false;
    const reference clear = reference_of(self, &position, 1);

    if (cells_in(summaries->grid) < limits.min_texture_cells &&
        may_be_small_flare(summaries, frame, &clear))
        return false;
    if (is_on_sky(frame, &clear))
        return has_lost_flux(self, frame, &clear, limits.clearer_share) &&
               !keeps_background(self, frame, &clear, frame->flux / clear.flux);
    return contrast < limits.clearer_share &&
           other->mean - frame->mean >
               limits.level_fall_sigmas * lk_frame_summary_cell_noise(other, summaries->grid) &&
           has_lost_level(frame, &clear) && !keeps_background(self, frame, &clear, contrast);
}

/* Returns whether so much of the target is clipped that the frame cannot measure the light. */
static bool is_overexposed(const lk_frame_summaries *summaries, const lk_frame_summary *frame)
{
    const float ceiling =
        frame->peak - limits.clip_tolerance * fabsf(frame->peak - frame->dark_mean);
    return frame->clipped && lk_frame_summary_cells_above(frame, summaries, ceiling) >
                                 limits.max_clipped_share * target_cells(summaries, frame);
}

/*
 * Returns whether the frame at `position` may outshine `typical` only by a cosmic ray: its light is
 * in a few pixels, and the frames before and after it are no brighter than `typical`.
 */
static bool may_have_cosmic_ray(const dim_search *self, const lk_frame_summary *typical,
                                int position)
{
    const lk_frame_summaries *summaries = self->summaries;
    const lk_frame_summary *frame = &summaries->frames[position];
    const double pixels = (double)summaries->grid.rows * summaries->grid.runs * LK_RUN_PIXELS;
    const double height = frame->stats->highest - summaries->black - frame->dark_mean;
    return reference_of(self, &position, 1).has_sky &&
           frame->flux * pixels < limits.max_hit_pixels * height &&
           (position == 0 || !is_dimmer(self, typical, position - 1)) &&
           (position == summaries->count - 1 || !is_dimmer(self, typical, position + 1));
}

/* Starts from a sample of all frames, and moves on to clearer frames as long as there are any. */
static reference find_clear(const dim_search *self)
{
    const lk_frame_summaries *summaries = self->summaries;
    int positions[LK_MAX_SAMPLE], brighter[LK_MAX_FRAMES];
    reference clear = reference_of(
        self, positions, lk_frame_summaries_sample_unflared(summaries, LK_MAX_SAMPLE, positions));
    for (;;) {
        int count = 0;
        for (int i = 0; i < summaries->count; i++)
            if (is_dimmer(self, clear.typical, i) &&
                !is_overexposed(summaries, &summaries->frames[i]) &&
                !may_have_cosmic_ray(self, clear.typical, i))
                brighter[count++] = i;
        if (count < (summaries->count > limits.short_burst_frames ? 2 : 1) ||
            cells_in(summaries->grid) < limits.min_shape_cells)
            return clear;
        count = lk_sample_from(brighter, count, LK_MAX_SAMPLE, positions);
        clear = reference_of(self, positions, count);
    }
}

/*
 * Returns `contrast` without the part of noise, whose upper and lower halves have means 1.6
 * standard deviations apart.
 */
static float scene_contrast(const dim_search *self, float contrast, const lk_frame_summary *frame)
{
    /* The noise comes from the seams, in which the edge of a mask would count as noise. */
    const float noise =
        self->masked ? 0 : 1.6f * lk_frame_summary_background_noise(frame, self->summaries->grid);
    return sqrtf(fmaxf(contrast * contrast - noise * noise, 0));
}

/*
 * Estimates the camera's bias as the level at which the contrast would vanish, by extrapolating
 * from the frames whose level has fallen. Returns 0 if those are too few. Blur changes each frame's
 * contrast, so fewer frames give a lower, more cautious estimate.
 */
static float estimate_bias(const dim_search *self, const reference *clear)
{
    const lk_frame_summaries *summaries = self->summaries;
    int faded[LK_MAX_FRAMES], positions[LK_MAX_SAMPLE], count = 0;
    for (int i = 0; i < summaries->count; i++)
        if (has_lost_level(&summaries->frames[i], clear))
            faded[count++] = i;
    if (count < limits.min_bias_frames)
        return 0;
    count = lk_sample_from(faded, count, LK_MAX_SAMPLE, positions);
    const float margin =
        1 + limits.blur_contrast_spread * sqrtf(1 / (float)count + 1 / (float)clear->count);
    const float full = scene_contrast(self, clear->contrast, clear->typical);
    float slopes[LK_MAX_SAMPLE]; /* Each is the share of the light that one count stands for. */
    for (int i = 0; i < count; i++) {
        const lk_frame_summary *frame = &summaries->frames[positions[i]];
        const float left =
            scene_contrast(self, frame->bright_mean - frame->dark_mean, frame) / full;
        slopes[i] = (1 - margin * left) / (clear->medians.mean - frame->mean);
    }
    const float slope = lk_quantile(slopes, count, 0.5f);
    return full > 0 && slope > 0 ? fmaxf(clear->medians.mean - 1 / slope, 0) : 0;
}

/* Tests a field that is all lit. The less its level has fallen, the more its contrast must. */
static bool has_faded(const lk_frame_summary *frame, const reference *clear, float bias)
{
    const lk_median_levels *medians = &clear->medians;
    const float contrast = frame->bright_mean - frame->dark_mean, full = clear->contrast;
    if (bias > 0 && contrast < limits.thin_cloud_share * full &&
        frame->bright_mean - bias < limits.dim_share * (medians->bright_mean - bias))
        return true;
    if (contrast >= limits.dim_share * full ||
        frame->mean - frame->dark_mean >= limits.dim_share * (medians->mean - medians->dark_mean))
        return false;
    return frame->bright_mean < limits.thin_cloud_share * medians->bright_mean ||
           (contrast < limits.blurred_contrast_share * full &&
            frame->bright_mean < medians->dark_mean - full);
}

/* Tests the level alone, which counts only if `field` stands clear of the noise around zero. */
static bool is_far_below(const lk_frame_summary *frame, float field)
{
    return frame->bright_mean < limits.dim_share * field && field > 0 &&
           field * field > limits.min_level_variances * frame->variance;
}

static void mark_dim(const dim_search *self)
{
    lk_frame_summaries *summaries = self->summaries;
    const reference clear = find_clear(self);
    const float bias = estimate_bias(self, &clear);
    const bool has_target = clear.has_sky && !is_flare(self, &clear);
    for (lk_frame_summary *frame = summaries->frames; frame < summaries->frames + summaries->count;
         frame++) {
        const bool has_lost_light =
            is_on_sky(frame, &clear)
                ? has_target && has_lost_flux(self, frame, &clear, limits.dim_share)
                : has_faded(frame, &clear, bias);
        if (has_lost_light || is_far_below(frame, clear.field))
            frame->reason = is_only_noise(frame, summaries->grid) ? "blank" : "dim";
    }
}

/* Returns `cells` together with the cells that touch them. */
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

void lk_mark_dim(lk_frame_summaries *summaries)
{
    mark_dim(&(dim_search){summaries, NULL});

    /* Zeros around the field make its bias look like light, so the rule runs again without them. */
    const lk_cell_set constant = lk_frame_summaries_constant_cells(summaries);
    if (constant.count == 0)
        return;
    const lk_cell_set masked = with_neighbours(&constant, summaries->grid);
    if (masked.count > limits.max_masked_share * cells_in(summaries->grid))
        return;
    lk_frame_summaries_measure_without(summaries, &masked);
    mark_dim(&(dim_search){summaries, &masked});
    lk_frame_summaries_measure_without(summaries, &(lk_cell_set){0});
}
