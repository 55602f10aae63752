#include "daemon/pipeline/screening/screening.h"

#include "daemon/pipeline/screening/rules.h"

/* Estimates the median of the dark from a few pixels, which the golden ratio spreads out. */
static float black_level(const lk_calibration *calibration)
{
    if (!calibration)
        return 0;
    const size_t pixels = lk_pixel_count(calibration->shape);
    float darks[LK_MAX_SAMPLE];
    for (int i = 0; i < LK_MAX_SAMPLE; i++) {
        const float dark = calibration->dark[(size_t)(fmod(0.618034 * i, 1) * (double)pixels)];
        darks[i] = isfinite(dark) ? dark : 0;
    }
    return lk_quantile(darks, LK_MAX_SAMPLE, 0.5f);
}

/*
 * Returns a reason to reject a frame that needs no comparison of pictures, or NULL. `before` is the
 * nearest earlier slot that has a frame, or NULL.
 */
static const char *obvious_reason_to_reject(const lk_frame_stats *stats,
                                            const lk_saturation *saturation, const lk_slot *slot,
                                            const lk_slot *before)
{
    if (lk_is_saturated(stats, saturation))
        return "saturated";
    if (stats->highest <= stats->lowest)
        return "blank";
    return before && lk_digest_equal(slot->digest, before->digest) ? "frozen" : NULL;
}

/*
 * Returns whether the whole burst is the same few frames over and over, bit for bit, as a simulator
 * or a benchmark plays them. Such frames do not count as frozen.
 */
static bool is_played_in_a_loop(const lk_burst *burst)
{
    const lk_slot *slots = burst->slots;
    int period = 1;
    while (period < burst->count && !lk_digest_equal(slots[period].digest, slots[0].digest))
        period++;
    for (int i = period; i < burst->count; i++)
        if (slots[i].verdict != LK_MISSING && slots[i - period].verdict != LK_MISSING &&
            !lk_digest_equal(slots[i].digest, slots[i - period].digest))
            return false;
    return slots[0].verdict != LK_MISSING && 2 * period <= burst->count;
}

static void reject(lk_slot *slot, const char *reason)
{
    slot->verdict = LK_INVALID;
    slot->reason = reason;
}

static void remove_rejected(lk_burst *burst, lk_frame_summaries *summaries)
{
    int kept = 0;
    for (const lk_frame_summary *frame = summaries->frames;
         frame < summaries->frames + summaries->count; frame++) {
        if (frame->reason)
            reject(&burst->slots[frame->index], frame->reason);
        else
            summaries->frames[kept++] = *frame;
    }
    summaries->count = kept;
}

/* The first pass over the frames, which leaves each summary at the position of its index. */
typedef struct first_pass {
    const lk_burst *burst;
    const char *frame_stats;
    lk_frame_summaries *summaries;
    bool *has_levels; /* This and the next are by index too. */
    float *median_levels;
} first_pass;

static void summarise_range(void *context, int first, int end)
{
    const first_pass *self = context;
    lk_frame_summaries *summaries = self->summaries;
    const size_t stride = lk_frame_stats_bytes(summaries->grid.rows);
    for (int i = first; i < end; i++) {
        const lk_frame_stats *stats = (const lk_frame_stats *)(self->frame_stats + i * stride);
        const bool is_unranked = self->burst->slots[i].verdict == LK_UNRANKED;
        self->has_levels[i] =
            is_unranked && lk_frame_summary_init(&summaries->frames[i], summaries, i, stats);
        self->median_levels[i] = is_unranked ? lk_median_level(stats, summaries->grid) : -INFINITY;
    }
}

static void summarise_frames(lk_burst *burst, const char *frame_stats,
                             lk_frame_summaries *summaries)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    summaries->grid = lk_grid_of(shape.rows, shape.cols);
    summaries->black = black_level(burst->params.scoring.calibration);
    const bool is_integer = burst->format.type != LK_FLOAT32 && burst->format.type != LK_FLOAT64;
    /* Rounding gives a pixel a variance of 1/12. A step is the difference of two runs' means. */
    summaries->min_variance = is_integer ? 2.0f / 12 / (LK_RUN_PIXELS - 2) : 0;
    summaries->count = 0;

    bool has_levels[LK_MAX_FRAMES];
    float median_levels[LK_MAX_FRAMES];
    first_pass pass = {burst, frame_stats, summaries, has_levels, median_levels};
    lk_thread_pool_for_ranges(summaries->thread_pool, summarise_range, &pass, burst->count);
    lk_saturation saturation =
        lk_saturation_of(burst->format.type, burst->params.scoring.saturation);
    for (int i = 0; i < burst->count; i++)
        saturation.brightest = LK_MAX(saturation.brightest, median_levels[i]);

    const lk_slot *before = NULL;
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        const char *reason =
            slot->verdict == LK_UNRANKED && burst->params.screen
                ? obvious_reason_to_reject(summaries->frames[i].stats, &saturation, slot, before)
                : NULL;
        if (reason)
            reject(slot, reason);
        else if (has_levels[i])
            summaries->frames[summaries->count++] = summaries->frames[i];
        if (slot->verdict != LK_MISSING)
            before = slot;
    }
    lk_frame_summaries_find_flare(summaries);
}

/* Runs a rule and removes the frames that it marks, so that later rules do not see them. */
static void apply_rule(void (*rule)(lk_frame_summaries *), lk_burst *burst,
                       lk_frame_summaries *summaries)
{
    if (summaries->count < 2)
        return;
    rule(summaries);
    remove_rejected(burst, summaries);
}

void lk_screen(lk_burst *burst, const void *frame_stats, lk_frame_summaries *summaries)
{
    summarise_frames(burst, frame_stats, summaries);
    if (!burst->params.screen)
        return;
    if (!is_played_in_a_loop(burst))
        apply_rule(lk_mark_frozen, burst, summaries);
    apply_rule(lk_mark_dim, burst, summaries);
    apply_rule(lk_mark_clipped, burst, summaries);
    lk_frame_summaries_find_flare(summaries); /* The first frames may have been dim. */
    apply_rule(lk_mark_off_target, burst, summaries);
    apply_rule(lk_mark_tears, burst, summaries);
    apply_rule(lk_mark_faint_tears, burst, summaries);
}
