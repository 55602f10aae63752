#include "daemon/pipeline/screening/screening.h"

#include "daemon/pipeline/screening/dim_frame.h"
#include "daemon/pipeline/screening/faint_tear.h"
#include "daemon/pipeline/screening/frozen_frame.h"
#include "daemon/pipeline/screening/off_target.h"
#include "daemon/pipeline/screening/saturation.h"
#include "daemon/pipeline/screening/tear.h"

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

/* What needs no comparing of pictures. `before` is the last frame to have come, by index. */
static const char *plain_fault(const lk_frame_stats *survey, const lk_ceiling *ceiling,
                               const lk_slot *slot, const lk_slot *before)
{
    if (lk_is_saturated(survey, ceiling))
        return "saturated";
    if (survey->highest <= survey->lowest)
        return "blank";
    return before && lk_digest_equal(slot->digest, before->digest) ? "frozen" : NULL;
}

/*
 * Whether the whole burst is the same few frames over and over, bit for bit, as a simulator or a
 * benchmark plays them.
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

static void condemn(lk_slot *slot, const char *reason)
{
    slot->verdict = LK_INVALID;
    slot->reason = reason;
}

static void remove_faulty(lk_burst *burst, lk_frame_summaries *looks)
{
    int kept = 0;
    for (const lk_frame_summary *look = looks->of; look < looks->of + looks->count; look++) {
        if (look->fault)
            condemn(&burst->slots[look->index], look->fault);
        else
            looks->of[kept++] = *look;
    }
    looks->count = kept;
}

static void look_at_frames(lk_burst *burst, const char *frame_stats, lk_frame_summaries *looks)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const size_t stride = lk_frame_stats_bytes(shape.rows);
    looks->grid = lk_grid_of(shape.rows, shape.cols);
    looks->black = black_level(burst->params.scoring.calibration);
    const bool whole = burst->format.type != LK_FLOAT32 && burst->format.type != LK_FLOAT64;
    looks->least_variance = whole ? 2.0f / 12 / (LK_RUN_PIXELS - 2) : 0;
    looks->count = 0;

    lk_ceiling ceiling = lk_ceiling_of(burst->format.type, burst->params.scoring.saturation);
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].verdict == LK_UNRANKED)
            lk_ceiling_observe(&ceiling, (const lk_frame_stats *)(frame_stats + i * stride),
                               looks->grid);

    const lk_slot *before = NULL;
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (slot->verdict == LK_UNRANKED) {
            const lk_frame_stats *survey = (const lk_frame_stats *)(frame_stats + i * stride);
            const char *fault =
                burst->params.screen ? plain_fault(survey, &ceiling, slot, before) : NULL;
            if (fault)
                condemn(slot, fault);
            else
                lk_frame_summaries_add(looks, i, survey);
        }
        if (slot->verdict != LK_MISSING)
            before = slot;
    }
    lk_frame_summaries_find_flare(looks);
}

/* A rule compares only the frames that have passed those before it. */
static void apply(void (*rule)(lk_frame_summaries *), lk_burst *burst, lk_frame_summaries *looks)
{
    if (looks->count < 2)
        return;
    rule(looks);
    remove_faulty(burst, looks);
}

void lk_screen(lk_burst *burst, const void *frame_stats, lk_frame_summaries *looks)
{
    look_at_frames(burst, frame_stats, looks);
    if (!burst->params.screen)
        return;
    if (!is_played_in_a_loop(burst))
        apply(lk_find_repeats, burst, looks);
    apply(lk_find_dim, burst, looks);
    apply(lk_find_flooded, burst, looks);
    lk_frame_summaries_find_flare(looks); /* the burst may have opened in cloud */
    apply(lk_find_off_target, burst, looks);
    apply(lk_find_torn, burst, looks);
    apply(lk_find_displaced_bands, burst, looks);
}
