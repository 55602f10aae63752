#include "daemon/pipeline/ranker.h"

#include <stdlib.h>

#include "daemon/device/timed_scorer.h"
#include "daemon/pipeline/bayer.h"
#include "daemon/pipeline/dark_check.h"
#include "daemon/pipeline/groups.h"
#include "daemon/pipeline/job_params.h"
#include "daemon/pipeline/pending_frames.h"
#include "daemon/pipeline/screening/auto_region.h"
#include "daemon/pipeline/screening/screening.h"
#include "daemon/pipeline/selection.h"
#include "daemon/pipeline/stray_pixels.h"
#include "daemon/pipeline/tracking/clipped_star.h"
#include "daemon/pipeline/tracking/cosmic_rays.h"
#include "daemon/pipeline/tracking/cutouts.h"
#include "kernels/cpu/backend.h"

static const struct {
    /* This many frames of a burst are checked against the dark. They vote, as one may be broken. */
    int dark_checks;
    /* Cutouts that divide the quality by more than this have missed the target, and are dropped. */
    double max_quality_loss;
    /* A shorter burst is screened in less time than other threads would take to wake. */
    int min_parallel_frames;
} limits = {.dark_checks = 5, .max_quality_loss = 3, .min_parallel_frames = 256};

struct lk_ranker {
    lk_ranker_options options;
    lk_timed_scorer *primary, *fallback;

    lk_device_pool *device_pool; /* or NULL */
    lk_failover failover;

    /* The region found in the last burst, which the next one of its kind will likely have. */
    struct {
        lk_score_params score_params; /* only to compare; its calibration is not held */
        lk_shape shape;
        lk_rect region;
    } last;

    bool expects_no_change; /* screening changed nothing in the last burst */
    lk_frame_summaries summaries;
    bool use[LK_MAX_FRAMES];
    lk_scores scores;
};

lk_ranker *lk_ranker_new(const lk_ranker_options *options, lk_error *error)
{
    lk_ranker *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->options = *options;
    if (options->worker && options->device_pool_bytes) /* ranking works without one too */
        self->device_pool = lk_device_pool_new(options->backend, options->worker,
                                               options->timeout_ms, options->device_pool_bytes);
    self->primary = lk_timed_scorer_new(options->backend, options->worker, options->timeout_ms);
    if (self->primary &&
        (!options->fallback || (self->fallback = lk_timed_scorer_new(options->fallback, NULL, 0))))
        return self;
    lk_error_set(error, "out of memory");
    lk_ranker_free(self);
    return NULL;
}

void lk_ranker_free(lk_ranker *self)
{
    if (!self)
        return;
    lk_timed_scorer_free(self->primary);
    lk_timed_scorer_free(self->fallback);
    lk_device_pool_free(self->device_pool);
    free(self);
}

static lk_timed_scorer *scorer_of(const lk_ranker *self, const lk_burst *burst)
{
    return burst->failover.reason.text[0] ? self->fallback : self->primary;
}

static lk_shape shape_of(const lk_burst *burst)
{
    return lk_burst_scored_format(burst).shape;
}

static bool begin_job(lk_ranker *self, lk_burst *burst)
{
    const lk_score_params score_params = lk_job_params_of(burst);
    burst->pending.count = 0;
    burst->job = lk_timed_scorer_begin(scorer_of(self, burst), &score_params,
                                       lk_burst_scored_format(burst), burst->count, &burst->error);
    return burst->job != NULL;
}

static void end_job(lk_ranker *self, lk_burst *burst)
{
    lk_timed_scorer_end(scorer_of(self, burst), burst->job);
    burst->job = NULL;
    burst->pending.count = 0;
}

/* Begins a job and measures all that the burst holds so far. */
static bool restart_job(lk_ranker *self, lk_burst *burst)
{
    bool ok = begin_job(self, burst);
    for (int i = 0; ok && i < burst->count; i++)
        ok = burst->slots[i].verdict != LK_UNRANKED ||
             lk_pending_frames_add(burst, scorer_of(self, burst), i);
    return ok && lk_pending_frames_measure(burst, scorer_of(self, burst));
}

/*
 * Starts the burst again on the CPU, to which its attempt has just been switched. If that fails too
 * the burst itself is at fault, so it is left without a job and reports no failover.
 */
static bool restart_on_cpu(lk_ranker *self, lk_burst *burst)
{
    lk_timed_scorer_end(self->primary, burst->job);
    burst->error.text[0] = '\0';
    if (!restart_job(self, burst)) {
        end_job(self, burst);
        burst->failover = (lk_failover_attempt){0};
        return false;
    }
    burst->backend = self->options.fallback->ops->name;
    lk_failover_report_progress(&self->failover, &burst->failover);
    return true;
}

/* Call it after a failure. Returns whether the burst goes on, on the CPU. */
static bool fail_over(lk_ranker *self, lk_burst *burst)
{
    if (scorer_of(self, burst) == self->primary)
        lk_device_pool_invalidate(self->device_pool);
    if (lk_failover_switch_to_cpu(&burst->failover, &burst->error))
        return restart_on_cpu(self, burst);
    end_job(self, burst);
    return false;
}

/* A guess at the region saves measuring twice if it is right, and changes no result. */
static lk_rect guess_region(const lk_ranker *self, const lk_burst *burst)
{
    const lk_score_params *score_params = &burst->params.scoring;
    const bool like_last = lk_score_params_equal(score_params, &self->last.score_params) &&
                           lk_shape_equal(shape_of(burst), self->last.shape);
    return like_last && lk_seeks_region(&burst->params, shape_of(burst))
               ? self->last.region
               : lk_configured_params_of(burst).region.rect;
}

/* Checks what the scorer cannot: it knows no row order, and sees only a Bayer frame's cells. */
static bool check_pixel_layout(const lk_burst *burst, lk_error *error)
{
    const lk_score_params *score_params = &burst->params.scoring;
    const lk_calibration *maps = score_params->calibration;
    if (burst->pixel_layout.unusable)
        return lk_fail(error, "%s", burst->pixel_layout.unusable);
    if (maps && lk_row_orders_clash(maps->row_order, burst->pixel_layout.row_order))
        return lk_fail(error,
                       "ROWORDER is %s in the frames and %s in the dark, flat or mask; flip those, "
                       "or correct their card",
                       lk_row_order_name(burst->pixel_layout.row_order),
                       lk_row_order_name(maps->row_order));
    return !burst->pixel_layout.bayer ||
           lk_plan_init(&(lk_plan){0}, score_params, burst->format.shape, error);
}

/*
 * A group uses its whole burst's block. A burst that needs no frame statistics gets none, since
 * then only the metric's area is uploaded, which is faster.
 */
static void reserve_device_frames(lk_ranker *self, lk_burst *burst)
{
    if (burst->whole_indices || !lk_needs_frame_stats(&burst->params, shape_of(burst)))
        return;
    lk_device_frames *block = burst->device_frames =
        lk_device_pool_take(self->device_pool, lk_burst_scored_format(burst), burst->count);
    if (block)
        burst->device_copy = (lk_device_frames_weak_ref){block, block->serial};
}

static void begin_measuring(lk_ranker *self, lk_burst *burst)
{
    burst->backend = self->options.backend->ops->name;
    if (burst->kind != LK_SCIENCE || !check_pixel_layout(burst, &burst->error))
        return;
    burst->region = guess_region(self, burst);
    burst->failover = lk_failover_begin(&self->failover, self->fallback != NULL);
    if (scorer_of(self, burst) == self->fallback)
        restart_on_cpu(self, burst);
    else if (!begin_job(self, burst))
        fail_over(self, burst);
    else
        reserve_device_frames(self, burst);
}

/* Returns NULL unless the burst's calibration depends on its frames' cards. */
static const lk_calibration_chooser *chooser_of(const lk_ranker *self, const lk_burst *burst)
{
    const lk_calibration_chooser *chooser = &self->options.chooser;
    return chooser->choose && burst->kind == LK_SCIENCE && lk_uses_latest_masters(&burst->params)
               ? chooser
               : NULL;
}

/* With a chooser, measuring begins only once the first frame's cards are known. */
void lk_ranker_begin(lk_ranker *self, lk_burst *burst)
{
    burst->backend = self->options.backend->ops->name;
    if (!chooser_of(self, burst))
        begin_measuring(self, burst);
}

static bool has_usable_job(lk_ranker *self, lk_burst *burst)
{
    if (burst->job && lk_failover_switch_if_affected(&self->failover, &burst->failover))
        restart_on_cpu(self, burst);
    return burst->job != NULL;
}

static void measure_or_fail_over(lk_ranker *self, lk_burst *burst, int index)
{
    if (burst->job && !burst->has_mixed_setups &&
        !lk_pending_frames_add(burst, scorer_of(self, burst), index))
        fail_over(self, burst);
}

void lk_ranker_flush(lk_ranker *self, lk_burst *burst)
{
    if (!lk_pending_frames_measure(burst, scorer_of(self, burst)))
        fail_over(self, burst);
}

/* Checks frame `index` against the dark, if it is due as the burst's `number`th, from 0. */
static void vote_on_dark(lk_burst *burst, int index, int number)
{
    const lk_calibration *maps = burst->params.scoring.calibration;
    if (burst->job && maps && number % LK_CEIL_DIV(burst->count, limits.dark_checks) == 0 &&
        (!burst->whole_indices || lk_burst_load_frame(burst, index, &(lk_error){""}))) {
        const lk_view frame = lk_view_of(lk_burst_pixels(burst, index), burst->format);
        burst->dark_mismatches += lk_dark_check(maps, frame, &burst->dark_mismatch) ? -1 : 1;
    }
}

void lk_ranker_add_frame(lk_ranker *self, lk_burst *burst, int index)
{
    const lk_calibration_chooser *chooser = chooser_of(self, burst);
    if (chooser && burst->received == 1) {
        lk_burst_set_calibration(burst, chooser->choose(chooser->context, burst, index));
        begin_measuring(self, burst);
    }
    measure_or_fail_over(self, burst, index);
    vote_on_dark(burst, index, burst->received - 1);
}

/* Returns the threads of whichever back end is the CPU, or NULL. */
static lk_thread_pool *host_threads(const lk_ranker *self)
{
    lk_backend *last = self->options.fallback ? self->options.fallback : self->options.backend;
    return last->ops == &lk_cpu_ops ? lk_cpu_thread_pool(last) : NULL;
}

typedef struct screening {
    lk_ranker *ranker;
    lk_burst *burst;
    bool moved; /* the region is not the one that was guessed */
} screening;

static void screen_frames(void *context, const void *frame_stats)
{
    screening *self = context;
    lk_burst *burst = self->burst;
    lk_frame_summaries *summaries = &self->ranker->summaries;
    const lk_shape shape = shape_of(burst);
    lk_screen(burst, frame_stats, summaries);
    burst->is_screened = true;
    bool rejected_any = false;
    for (int i = 0; i < burst->count; i++)
        rejected_any |= burst->slots[i].verdict == LK_INVALID;
    if (lk_seeks_region(&burst->params, shape)) {
        const lk_rect found = burst->params.scoring.region.automatic
                                  ? lk_find_region(summaries, shape)
                                  : lk_find_small_target(summaries, shape);
        self->moved = !lk_rect_equal(found, burst->region);
        burst->region = found;
    }
    self->ranker->expects_no_change = !self->moved && !rejected_any;
}

static bool score_valid(lk_ranker *self, lk_burst *burst, const lk_frame_stats_callback *callback)
{
    for (int i = 0; i < burst->count; i++)
        self->use[i] = burst->slots[i].verdict == LK_UNRANKED;
    return lk_timed_scorer_score(scorer_of(self, burst), burst->job, burst->count, self->use,
                                 callback, &self->scores, &burst->error);
}

static bool measure_and_score_again(lk_ranker *self, lk_burst *burst)
{
    end_job(self, burst);
    return restart_job(self, burst) && score_valid(self, burst, NULL);
}

/* Measures the burst again without its stray pixels, if it has any. */
static bool leave_out_strays(lk_ranker *self, lk_burst *burst)
{
    /* `stray_mask` is set if the GPU got that far, and then failed. */
    if (lk_pixel_is_narrow(burst->format.type) || burst->stray_mask)
        return true;
    const void *frame_stats =
        lk_timed_scorer_frame_stats(scorer_of(self, burst), burst->job, &burst->error);
    if (!frame_stats ||
        !lk_mask_stray_pixels(burst, lk_base_calibration_of(burst), frame_stats, &burst->error))
        return false;
    if (!burst->stray_mask)
        return true;
    end_job(self, burst);
    return restart_job(self, burst);
}

/*
 * Screening takes the host about as long as scoring takes a GPU, and seldom changes what is to be
 * scored. So if it changed nothing in the last burst, the two run in parallel, and the burst is
 * scored again if it does now. The scores are the same either way.
 */
static bool screen_and_score(lk_ranker *self, lk_burst *burst)
{
    if (!leave_out_strays(self, burst))
        return false;
    lk_timed_scorer *scorer = scorer_of(self, burst);
    screening found = {self, burst, .moved = false};
    const bool in_parallel =
        self->expects_no_change && scorer == self->primary && self->options.worker;
    if (in_parallel) {
        if (!score_valid(self, burst, &(lk_frame_stats_callback){screen_frames, &found}))
            return false;
        if (self->expects_no_change)
            return true;
    } else {
        const void *frame_stats = lk_timed_scorer_frame_stats(scorer, burst->job, &burst->error);
        if (!frame_stats)
            return false;
        screen_frames(&found, frame_stats);
    }

    return found.moved ? measure_and_score_again(self, burst) : score_valid(self, burst, NULL);
}

static int count_scored(const lk_ranker *self, const lk_burst *burst)
{
    int count = 0;
    for (int i = 0; i < burst->count; i++)
        count += self->use[i] && isfinite(self->scores.of[i]);
    return count;
}

/* Gives the burst cutouts if its scores ask for them, and drops them if they miss the target. */
static bool try_cutouts(lk_ranker *self, lk_burst *burst)
{
    const int scored = count_scored(self, burst);
    const double min_quality = self->scores.quality / limits.max_quality_loss;
    lk_calibration *masked = lk_calibration_ref(burst->self_calibration);
    bool ok = burst->cutouts_are_final = lk_cutouts_choose(
        burst, lk_base_calibration_of(burst), &self->summaries, &self->scores, &burst->error);
    if (ok && burst->tracked.rows && (ok = measure_and_score_again(self, burst)) &&
        !lk_scene_moves_inside_edges(burst, &self->scores) &&
        (self->scores.quality < min_quality || count_scored(self, burst) < scored)) {
        lk_cutouts_clear(burst);
        burst->inside_edges = (lk_rect){0};
        burst->self_calibration = lk_calibration_ref(masked);
        ok = measure_and_score_again(self, burst);
    }
    lk_calibration_unref(masked);
    return ok;
}

/* Measures the burst again if its first scores show that clarity's tiles were misled. */
static bool refine_measurement(lk_ranker *self, lk_burst *burst)
{
    if (!burst->is_screened)
        self->summaries.count = 0;
    /* `hit_mask` and `self_calibration` are set if the GPU got that far, and then failed. */
    if (!burst->hit_mask && !burst->self_calibration &&
        (!lk_mask_cosmic_rays(burst, lk_base_calibration_of(burst), &self->scores, &burst->error) ||
         (burst->hit_mask && !measure_and_score_again(self, burst))))
        return false;
    if (!burst->self_calibration &&
        (!lk_cutouts_mask(burst, lk_base_calibration_of(burst), &self->summaries, &self->scores,
                          &burst->error) ||
         (burst->self_calibration && !measure_and_score_again(self, burst))))
        return false;
    return try_cutouts(self, burst);
}

static bool score(lk_ranker *self, lk_burst *burst)
{
    self->summaries.thread_pool =
        burst->count >= limits.min_parallel_frames ? host_threads(self) : NULL;
    const bool ok = (lk_job_params_of(burst).with_frame_stats ? screen_and_score(self, burst)
                                                              : score_valid(self, burst, NULL)) &&
                    (burst->cutouts_are_final || refine_measurement(self, burst)) &&
                    (!lk_cutouts_reject_off_target(burst, &self->summaries, &self->scores) ||
                     score_valid(self, burst, NULL)) &&
                    (burst->params.scoring.metric != LK_CLARITY ||
                     lk_score_clipped_star(burst, &self->summaries, &self->scores, &burst->error));
    if (ok)
        lk_failover_report_success(&self->failover, &burst->failover);
    return ok;
}

static void select_frames(lk_ranker *self, lk_burst *burst)
{
    const lk_score_params score_params = lk_job_params_of(burst);
    lk_plan plan;
    if (lk_plan_init(&plan, &score_params, shape_of(burst), &burst->error)) {
        const bool tracked = score_params.metric == LK_CLARITY && burst->tracked.rows;
        const lk_rect area = tracked ? lk_rect_overlap(burst->tracked, plan.area) : plan.area;
        burst->area = burst->pixel_layout.bayer ? lk_bayer_cells_to_pixels(area) : area;
    }
    self->last.score_params = burst->params.scoring;
    self->last.shape = shape_of(burst);
    self->last.region = burst->region;

    lk_cutouts_add_offsets(burst, &self->scores);
    lk_select(burst, &self->scores);
    bool any_ranked = false;
    for (int i = 0; i < burst->count; i++)
        any_ranked |= burst->slots[i].rank > 0;
    if (!any_ranked || burst->quality == 0)
        lk_error_set(&burst->error, "no usable signal");
}

/* Ranks a burst whose frames are all of one group, and have been measured. */
static void rank_single_group(lk_ranker *self, lk_burst *burst)
{
    if (has_usable_job(self, burst))
        lk_ranker_flush(self, burst);
    if (burst->job && (score(self, burst) || (fail_over(self, burst) && score(self, burst))))
        select_frames(self, burst);
    else
        lk_leave_unranked(burst, burst->error.text);
    end_job(self, burst);
    lk_cutouts_clear(burst);
    lk_calibration_unref(burst->hit_mask);
    lk_calibration_unref(burst->stray_mask);
    burst->hit_mask = burst->stray_mask = NULL;
}

/* Leaves the burst unranked, and returns true, if its frames or its dark are unusable. */
static bool refuse_if_unusable(lk_ranker *self, lk_burst *burst)
{
    burst->refused = burst->pixel_layout.unusable || burst->dark_mismatches > 0;
    if (!burst->refused)
        return false;
    end_job(self, burst);
    if (burst->dark_mismatches > 0)
        burst->error = burst->dark_mismatch;
    lk_leave_unranked(burst, burst->error.text);
    return true;
}

/* A group has its own region, so what was measured for the whole burst is of no use. */
static void rank_group(void *context, lk_burst *group)
{
    lk_ranker *self = context;
    begin_measuring(self, group);
    for (int i = 0, number = 0; i < group->count; i++) {
        if (group->slots[i].verdict != LK_UNRANKED)
            continue;
        /* After a failover, restart_job has measured all the frames already. */
        if (!group->failover.reason.text[0])
            measure_or_fail_over(self, group, i);
        if (chooser_of(self, group))
            vote_on_dark(group, i, number++);
    }
    if (!refuse_if_unusable(self, group))
        rank_single_group(self, group);
}

/* A master may have been built while the burst was open, or its first frame may have come late. */
static bool has_outdated_calibration(const lk_calibration_chooser *chooser, const lk_burst *burst)
{
    int first = 0;
    while (first < burst->count - 1 && burst->slots[first].verdict == LK_MISSING)
        first++;
    const lk_calibration *used = burst->params.scoring.calibration;
    lk_calibration *chosen = chooser->choose(chooser->context, burst, first);
    const bool differs = !lk_text_equal(chosen ? chosen->digest : NULL, used ? used->digest : NULL);
    lk_calibration_unref(chosen);
    return differs;
}

void lk_ranker_finish(lk_ranker *self, lk_burst *burst)
{
    if (burst->kind != LK_SCIENCE) {
        lk_leave_unranked(burst, lk_kind_names[burst->kind]);
        return;
    }
    const lk_calibration_chooser *chooser = chooser_of(self, burst);
    /* With a chooser the votes on the dark may not count, as each group can get another. */
    if ((!chooser || burst->pixel_layout.unusable) && refuse_if_unusable(self, burst))
        return;
    const bool grouped = lk_groups_find(burst);
    if (grouped && burst->group_count == 1 && !burst->has_mixed_setups &&
        !(chooser && has_outdated_calibration(chooser, burst))) {
        if (!refuse_if_unusable(self, burst))
            rank_single_group(self, burst);
        return;
    }
    end_job(self, burst);
    if (!grouped || !lk_groups_rank(burst, chooser, rank_group, self)) {
        lk_error_set(&burst->error, "out of memory");
        lk_leave_unranked(burst, burst->error.text);
    }
}

void lk_ranker_trim(lk_ranker *self)
{
    lk_timed_scorer_trim(self->primary);
    if (self->fallback)
        lk_timed_scorer_trim(self->fallback);
}

bool lk_ranker_pin(lk_ranker *self, void *memory, size_t bytes, lk_error *error)
{
    return lk_timed_scorer_pin(self->primary, memory, bytes, error);
}

const char *lk_ranker_gpu_error(const lk_ranker *self)
{
    return self->failover.reason.text[0] ? self->failover.reason.text : NULL;
}

bool lk_ranker_warm_up(lk_ranker *self, const lk_channel_params *params, lk_shape shape,
                       const void *pixels, lk_error *error)
{
    const lk_format format = {shape, LK_UINT16};
    for (int i = 0; i < params->frames; i++)
        self->use[i] = i == 0;

    lk_score_params score_params = params->scoring;
    score_params.with_frame_stats = lk_needs_frame_stats(params, shape);
    lk_score_job *job =
        lk_timed_scorer_begin(self->primary, &score_params, format, params->frames, error);
    const bool ok =
        job &&
        lk_timed_scorer_measure(self->primary, job, &(lk_run_location){.count = 1, .host = pixels},
                                error) &&
        (!score_params.with_frame_stats ||
         lk_timed_scorer_frame_stats(self->primary, job, error)) &&
        lk_timed_scorer_score(self->primary, job, params->frames, self->use, NULL, &self->scores,
                              error);
    lk_timed_scorer_end(self->primary, job);
    return ok;
}
