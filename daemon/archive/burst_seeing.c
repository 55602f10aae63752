#include "daemon/archive/burst_seeing.h"

#include <stdlib.h>

#include "daemon/formats/telescope_cards.h"
#include "daemon/pipeline/bayer.h"
#include "daemon/pipeline/pixel_range.h"
#include "kernels/post/seeing/frame_sampler.h"

static const struct {
    /* A cutout is one tile of one frame. These two keep the time in proportion to the burst. */
    int pixels_per_cutout;
    int max_cutouts;
    /*
     * Where ranking finds no signal, only a lambda / r0 of at least this many scored pixels is
     * believed. It explains the lack, whereas a sensor's pattern could pass for a lesser one.
     */
    double min_hiding_blur;
} limits = {.pixels_per_cutout = 1 << 18, .max_cutouts = 1200, .min_hiding_blur = 25};

/* Bayer frames are measured on their cells, as they are scored. */
static int cell_side(const lk_burst *burst)
{
    return burst->pixel_layout.bayer ? 2 : 1;
}

/* Lists the group's valid frames in `at`, which has room for the whole burst. */
static lk_seeing_frames frames_of(const lk_burst *burst, int group, lk_seeing_frame *at)
{
    lk_score_params params = burst->params.scoring;
    params.calibration = lk_burst_calibration(burst, group);
    if (burst->pixel_layout.bayer)
        params = lk_bayer_cells_params(&params);
    const lk_format format = lk_burst_scored_format(burst);
    const lk_rect lit = burst->inside_edges.rows
                            ? burst->inside_edges
                            : (lk_rect){0, 0, format.shape.rows, format.shape.cols};
    lk_seeing_frames frames = {
        format, at,
        .area = params.region.rect.rows ? lk_rect_overlap(params.region.rect, lit) : lit,
        .calibration = params.calibration, .saturation = params.saturation};
    for (int i = 0; i < burst->count; i++) {
        const lk_slot *slot = &burst->slots[i];
        if (!slot->rank || (burst->group_count > 1 && slot->group != group))
            continue;
        frames.sharpest = slot->rank == 1 ? frames.count : frames.sharpest;
        const double scale = 1.0 / cell_side(burst);
        at[frames.count++] =
            (lk_seeing_frame){lk_burst_scored_pixels(burst, i),
                              {scale * slot->alignment.rows, scale * slot->alignment.cols}};
    }
    if (frames.count > 0 && !lk_pixel_is_narrow(burst->format.type))
        frames.stray_level = lk_stray_level(lk_view_of(at[frames.sharpest].pixels, format));
    const size_t pixels = frames.count * lk_pixel_count(burst->format.shape);
    frames.max_cutouts = (int)LK_MIN(pixels / limits.pixels_per_cutout,
                                     (size_t)limits.max_cutouts / burst->group_count);
    return frames;
}

static lk_seeing measure_group(const lk_burst *burst, int group, const lk_ranking_summary *ranking,
                               lk_seeing_frame *scratch)
{
    const lk_seeing_frames frames = frames_of(burst, group, scratch);
    if (frames.count < LK_MIN_SEEING_FRAMES)
        return LK_UNKNOWN_SEEING;
    const lk_telescope telescope = lk_telescope_of_group(burst, group);
    lk_optics optics = lk_telescope_optics(telescope);
    optics.cutoff *= cell_side(burst);
    lk_seeing_fit fit;
    if (!lk_measure_seeing(&frames, optics, &fit, &(lk_error){0}))
        return LK_UNKNOWN_SEEING;
    if (ranking->reason && fit.d_over_r0 < limits.min_hiding_blur * fit.cutoff)
        return LK_UNKNOWN_SEEING;
    fit.cutoff /= cell_side(burst);
    return lk_seeing_of_fit(fit, telescope);
}

/* Groups may differ in wavelength, so r0 orders them where it is known. Unknown seeing is last. */
static int best_first(const void *left, const void *right)
{
    const lk_seeing *a = left, *b = right;
    if (isnan(a->r0_cm) != isnan(b->r0_cm))
        return isnan(a->r0_cm) ? 1 : -1;
    const double worse =
        isnan(a->r0_cm) ? a->lambda_over_r0_px - b->lambda_over_r0_px : b->r0_cm - a->r0_cm;
    return (worse > 0) - (worse < 0);
}

/* The burst's seeing is that of the median group, among those of which most is known. */
static lk_seeing median_of_groups(const lk_manifest *manifest, lk_seeing *scratch)
{
    int known = 0, with_r0 = 0;
    for (int i = 0; i < manifest->group_count; i++) {
        const lk_seeing seeing = manifest->groups[i].seeing;
        with_r0 += !isnan(seeing.r0_cm);
        if (!isnan(seeing.lambda_over_r0_px))
            scratch[known++] = seeing;
    }
    qsort(scratch, known, sizeof *scratch, best_first);
    return known ? scratch[(with_r0 ? with_r0 : known) / 2] : LK_UNKNOWN_SEEING;
}

void lk_manifest_measure_seeing(lk_manifest *manifest, const lk_burst *burst)
{
    lk_seeing_frame *frames = malloc(burst->count * sizeof *frames);
    lk_seeing *sorted = malloc(burst->group_count * sizeof *sorted);
    if (frames && sorted) {
        for (int i = 0; i < manifest->group_count; i++)
            manifest->groups[i].seeing =
                measure_group(burst, i, &manifest->groups[i].ranking, frames);
        manifest->seeing = manifest->group_count
                               ? median_of_groups(manifest, sorted)
                               : measure_group(burst, 0, &manifest->ranking, frames);
    }
    free(frames);
    free(sorted);
}
