#include "daemon/core/judge.h"

#include <stdlib.h>

#include "daemon/core/clipped_star.h"
#include "daemon/core/cutouts.h"
#include "daemon/core/dark_fit.h"
#include "daemon/core/groups.h"
#include "daemon/core/mosaic.h"
#include "daemon/core/region.h"
#include "daemon/core/screening.h"
#include "daemon/core/selection.h"
#include "kernels/guard.h"
#include "kernels/rest.h"

/* So many frames of a burst are held against the dark, and most decide: one may be broken. */
enum { DARK_CHECKS = 5 };

/* Cutouts that divide the quality by more than this have missed the target, and are given up. */
enum { MOST_QUALITY_LOSS = 3 };

struct lk_judge {
    lk_judge_options options;
    lk_guard *first, *spare;

    int faults; /* of the first back end, so far */
    lk_rest rest;

    /* The region found in the last burst, which the next one of its kind will likely have. */
    struct {
        lk_recipe recipe; /* only to compare; its calibration is not held */
        lk_shape shape;
        lk_rect region;
    } last;

    bool expects_no_change; /* from the next burst's surveys */
    lk_looks looks;
    bool use[LK_MAX_FRAMES];
    lk_scores scores;
};

lk_judge *lk_judge_new(const lk_judge_options *options, lk_error *error)
{
    lk_judge *self = calloc(1, sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        return NULL;
    }
    self->options = *options;
    if ((self->first = lk_guard_new(options->backend, options->patience_ms, error)) &&
        (!options->spare || (self->spare = lk_guard_new(options->spare, 0, error))))
        return self;
    lk_judge_free(self);
    return NULL;
}

void lk_judge_free(lk_judge *self)
{
    if (!self)
        return;
    lk_guard_free(self->first);
    lk_guard_free(self->spare);
    free(self);
}

static lk_guard *guard_of(const lk_judge *self, const lk_burst *burst)
{
    return burst->failover.text[0] ? self->spare : self->first;
}

/*
 * With no region, tiles that are spread over a large frame are drawn in around a small target. For
 * the probe's alone no survey is made, since that could cost more than the metric.
 */
static bool seeks_target(const lk_rules *rules, lk_shape shape)
{
    const lk_recipe *recipe = &rules->recipe;
    return !recipe->region.automatic && !recipe->region.rect.rows &&
           (recipe->metric == LK_CLARITY || rules->screen) && lk_recipe_leaves_gaps(recipe, shape);
}

static bool seeks_region(const lk_rules *rules, lk_shape shape)
{
    return rules->recipe.region.automatic || seeks_target(rules, shape);
}

/* Clarity needs one to keep off fixed edges and flares, unless a region is given for that. */
static bool needs_survey(const lk_rules *rules, lk_shape shape)
{
    const lk_recipe *recipe = &rules->recipe;
    return rules->screen || seeks_region(rules, shape) ||
           (recipe->metric == LK_CLARITY && !recipe->region.rect.rows);
}

static lk_shape shape_of(const lk_burst *burst)
{
    return lk_burst_scored_format(burst).shape;
}

static lk_recipe given_recipe(const lk_burst *burst)
{
    return burst->raster.mosaic ? lk_cells_recipe(&burst->rules.recipe) : burst->rules.recipe;
}

static lk_recipe recipe_of(const lk_burst *burst)
{
    lk_recipe recipe = given_recipe(burst);
    recipe.tracked = (lk_shape){burst->tracked.rows, burst->tracked.cols};
    recipe.follows = burst->follows;
    if (burst->self_calibration)
        *(recipe.metric == LK_CLARITY ? &recipe.calibration : &recipe.probe_calibration) =
            burst->self_calibration;
    if (recipe.metric != LK_CLARITY && seeks_target(&burst->rules, shape_of(burst)))
        recipe.probed = burst->region;
    else if (recipe.metric != LK_CLARITY || !recipe.tracked.rows)
        recipe.region.rect = burst->region;
    recipe.survey = needs_survey(&burst->rules, shape_of(burst)) && !burst->surveyed;
    return recipe;
}

static bool begin_job(lk_judge *self, lk_burst *burst)
{
    const lk_recipe recipe = recipe_of(burst);
    burst->job = lk_guard_begin(guard_of(self, burst), &recipe, lk_burst_scored_format(burst),
                                burst->count, &burst->trouble);
    return burst->job != NULL;
}

static void end_job(lk_judge *self, lk_burst *burst)
{
    lk_guard_end(guard_of(self, burst), burst->job);
    burst->job = NULL;
}

static bool measure(lk_judge *self, lk_burst *burst, int index)
{
    if (!lk_burst_bring(burst, index, &burst->trouble))
        return false;
    return lk_guard_measure(guard_of(self, burst), burst->job, index,
                            lk_burst_scored_pixels(burst, index), burst->slots[index].cutout,
                            &burst->trouble);
}

/* Begins a job and measures all that the burst holds so far. */
static bool start_over(lk_judge *self, lk_burst *burst)
{
    bool ok = begin_job(self, burst);
    for (int i = 0; ok && i < burst->count; i++)
        ok = burst->slots[i].verdict != LK_UNRANKED || measure(self, burst, i);
    return ok;
}

static bool move_to_spare(lk_judge *self, lk_burst *burst, lk_error cause)
{
    end_job(self, burst);
    burst->failover = cause;
    burst->trouble.text[0] = '\0';
    const bool ok = start_over(self, burst);
    if (ok) {
        burst->backend = self->options.spare->ops->name;
    } else {
        end_job(self, burst);
        burst->failover.text[0] = '\0';
    }
    return ok;
}

/* After a failure. If the spare back end cannot do the work either, the first is not to blame. */
static bool fall_back(lk_judge *self, lk_burst *burst)
{
    if (!self->spare || guard_of(self, burst) == self->spare) {
        end_job(self, burst);
        return false;
    }
    if (!move_to_spare(self, burst, burst->trouble))
        return false;
    self->faults++;
    lk_rest_begin(&self->rest, &burst->failover);
    return true;
}

/* A guess at the region saves measuring twice if it is right, and changes no result. */
static lk_rect first_region(const lk_judge *self, const lk_burst *burst)
{
    const lk_recipe *recipe = &burst->rules.recipe;
    const bool like_last = lk_recipe_equal(recipe, &self->last.recipe) &&
                           lk_shape_equal(shape_of(burst), self->last.shape);
    return like_last && seeks_region(&burst->rules, shape_of(burst))
               ? self->last.region
               : given_recipe(burst).region.rect;
}

/* What the scorer cannot see: it knows no row order, and of a mosaic only the cells. */
static bool suits_rules(const lk_burst *burst, lk_error *error)
{
    const lk_recipe *recipe = &burst->rules.recipe;
    const lk_calibration *maps = recipe->calibration;
    if (burst->raster.unusable)
        return lk_fail(error, "%s", burst->raster.unusable);
    if (maps && lk_row_orders_clash(maps->row_order, burst->raster.row_order))
        return lk_fail(error,
                       "ROWORDER is %s in the frames and %s in the dark, flat or mask; flip those, "
                       "or correct their card",
                       lk_row_order_name(burst->raster.row_order),
                       lk_row_order_name(maps->row_order));
    return !burst->raster.mosaic || lk_plan_init(&(lk_plan){0}, recipe, burst->format.shape, error);
}

void lk_judge_begin(lk_judge *self, lk_burst *burst)
{
    burst->backend = self->options.backend->ops->name;
    burst->faults_before = self->faults;
    if (burst->kind != LK_SCIENCE || !suits_rules(burst, &burst->trouble))
        return;
    burst->region = first_region(self, burst);
    if (lk_rest_spares(&self->rest))
        move_to_spare(self, burst, self->rest.fault);
    else if (!begin_job(self, burst))
        fall_back(self, burst);
}

/* Bursts share the back end's queue, so a fault that one of them met may have spoilt any. */
static bool is_scoring(lk_judge *self, lk_burst *burst)
{
    if (burst->job && guard_of(self, burst) == self->first && burst->faults_before != self->faults)
        move_to_spare(self, burst, (lk_error){"the device failed while this burst was open"});
    return burst->job != NULL;
}

static void measure_or_fall_back(lk_judge *self, lk_burst *burst, int index)
{
    if (burst->job && !burst->mixed && !measure(self, burst, index))
        fall_back(self, burst);
}

void lk_judge_frame(lk_judge *self, lk_burst *burst, int index)
{
    measure_or_fall_back(self, burst, index);
    const lk_calibration *maps = burst->rules.recipe.calibration;
    if (burst->job && maps && (burst->received - 1) % LK_CEIL_DIV(burst->count, DARK_CHECKS) == 0) {
        const lk_view frame = lk_view_of(lk_burst_pixels(burst, index), burst->format);
        burst->dark_misfits += lk_dark_check(maps, frame, &burst->misfit) ? -1 : 1;
    }
}

typedef struct review {
    lk_judge *judge;
    lk_burst *burst;
    bool moved; /* the region is not the one that was guessed */
} review;

static void read_surveys(void *context, const void *surveys)
{
    review *self = context;
    lk_burst *burst = self->burst;
    lk_looks *looks = &self->judge->looks;
    const lk_shape shape = shape_of(burst);
    lk_screen(burst, surveys, looks);
    burst->surveyed = true;
    bool thinned = false;
    for (int i = 0; i < burst->count; i++)
        thinned |= burst->slots[i].verdict == LK_INVALID;
    if (seeks_region(&burst->rules, shape)) {
        const lk_rect found = burst->rules.recipe.region.automatic
                                  ? lk_find_region(looks, shape)
                                  : lk_find_small_target(looks, shape);
        self->moved = !lk_rect_equal(found, burst->region);
        burst->region = found;
    }
    self->judge->expects_no_change = !self->moved && !thinned;
}

static bool score_valid(lk_judge *self, lk_burst *burst, const lk_meanwhile *meanwhile)
{
    for (int i = 0; i < burst->count; i++)
        self->use[i] = burst->slots[i].verdict == LK_UNRANKED;
    return lk_guard_score(guard_of(self, burst), burst->job, burst->count, self->use, meanwhile,
                          &self->scores, &burst->trouble);
}

static bool measure_and_score_again(lk_judge *self, lk_burst *burst)
{
    end_job(self, burst);
    return start_over(self, burst) && score_valid(self, burst, NULL);
}

/*
 * Reading the surveys takes the host about as long as scoring takes a GPU, and seldom changes what
 * is to be scored. So after a burst for which it did not, the two run side by side. If it then
 * does, the burst is scored again. The scores are the same either way.
 */
static bool review_and_score(lk_judge *self, lk_burst *burst)
{
    lk_guard *guard = guard_of(self, burst);
    review found = {self, burst, .moved = false};
    const bool side_by_side =
        self->expects_no_change && guard == self->first && self->options.patience_ms > 0;
    if (side_by_side) {
        if (!score_valid(self, burst, &(lk_meanwhile){read_surveys, &found}))
            return false;
        if (self->expects_no_change)
            return true;
    } else {
        const void *surveys = lk_guard_surveys(guard, burst->job, &burst->trouble);
        if (!surveys)
            return false;
        read_surveys(&found, surveys);
    }

    return found.moved ? measure_and_score_again(self, burst) : score_valid(self, burst, NULL);
}

static int count_scored(const lk_judge *self, const lk_burst *burst)
{
    int count = 0;
    for (int i = 0; i < burst->count; i++)
        count += self->use[i] && isfinite(self->scores.of[i]);
    return count;
}

/* Gives the burst cutouts if its scores ask for them, and keeps them unless they miss the target.
 */
static bool try_cutouts(lk_judge *self, lk_burst *burst)
{
    const int scored = count_scored(self, burst);
    const double least_quality = self->scores.quality / MOST_QUALITY_LOSS;
    lk_calibration *masked = lk_calibration_hold(burst->self_calibration);
    bool ok = burst->cut_out = lk_cutouts_choose(burst, given_recipe(burst).calibration,
                                                 &self->looks, &self->scores, &burst->trouble);
    if (ok && burst->tracked.rows && (ok = measure_and_score_again(self, burst)) &&
        (self->scores.quality < least_quality || count_scored(self, burst) < scored)) {
        lk_cutouts_clear(burst);
        burst->self_calibration = lk_calibration_hold(masked);
        ok = measure_and_score_again(self, burst);
    }
    lk_calibration_drop(masked);
    return ok;
}

/* Measures the burst again if its first scores show that clarity's tiles were misled. */
static bool cut_out(lk_judge *self, lk_burst *burst)
{
    if (!burst->surveyed)
        self->looks.count = 0;
    if (!burst->self_calibration && /* else the first back end got this far, and then failed */
        (!lk_cutouts_mask(burst, given_recipe(burst).calibration, &self->looks, &self->scores,
                          &burst->trouble) ||
         (burst->self_calibration && !measure_and_score_again(self, burst))))
        return false;
    return try_cutouts(self, burst);
}

static bool score(lk_judge *self, lk_burst *burst)
{
    const bool ok = (recipe_of(burst).survey ? review_and_score(self, burst)
                                             : score_valid(self, burst, NULL)) &&
                    (burst->cut_out || cut_out(self, burst)) &&
                    (!lk_cutouts_reject_strays(burst, &self->looks, &self->scores) ||
                     score_valid(self, burst, NULL)) &&
                    (burst->rules.recipe.metric != LK_CLARITY ||
                     lk_score_clipped_star(burst, &self->looks, &self->scores, &burst->trouble));
    if (ok && guard_of(self, burst) == self->first)
        self->rest = (lk_rest){0};
    return ok;
}

static void conclude(lk_judge *self, lk_burst *burst)
{
    const lk_recipe recipe = recipe_of(burst);
    lk_plan plan;
    if (lk_plan_init(&plan, &recipe, shape_of(burst), &burst->trouble)) {
        const bool tracked = recipe.metric == LK_CLARITY && burst->tracked.rows;
        const lk_rect area = tracked ? lk_rect_overlap(burst->tracked, plan.area) : plan.area;
        burst->area = burst->raster.mosaic ? lk_cells_cover(area) : area;
    }
    self->last.recipe = burst->rules.recipe;
    self->last.shape = shape_of(burst);
    self->last.region = burst->region;

    lk_cutouts_add_corners(burst, &self->scores);
    lk_select(burst, &self->scores);
    bool any_ranked = false;
    for (int i = 0; i < burst->count; i++)
        any_ranked |= burst->slots[i].rank > 0;
    if (!any_ranked || burst->quality == 0)
        lk_error_set(&burst->trouble, "no usable signal");
}

/* For frames that are all of one group, and measured. */
static void judge_alike(lk_judge *self, lk_burst *burst)
{
    if (is_scoring(self, burst) &&
        (score(self, burst) || (fall_back(self, burst) && score(self, burst))))
        conclude(self, burst);
    else
        lk_select_none(burst, burst->trouble.text);
    end_job(self, burst);
    lk_cutouts_clear(burst);
}

/* A group has its own region, so what was measured for the whole burst is of no use. */
static void judge_group(void *context, lk_burst *group)
{
    lk_judge *self = context;
    lk_judge_begin(self, group);
    /* On the spare back end, the job has started over and measured them all already. */
    for (int i = 0; i < group->count && !group->failover.text[0]; i++)
        if (group->slots[i].verdict == LK_UNRANKED)
            measure_or_fall_back(self, group, i);
    judge_alike(self, group);
}

void lk_judge_finish(lk_judge *self, lk_burst *burst)
{
    if (burst->kind != LK_SCIENCE) {
        lk_select_none(burst, lk_kind_names[burst->kind]);
        return;
    }
    burst->refused = burst->raster.unusable || burst->dark_misfits > 0;
    if (burst->refused) {
        end_job(self, burst);
        if (burst->dark_misfits > 0)
            burst->trouble = burst->misfit;
        lk_select_none(burst, burst->trouble.text);
        return;
    }
    const bool grouped = lk_groups_find(burst);
    if (grouped && burst->group_count == 1 && !burst->mixed) {
        judge_alike(self, burst);
        return;
    }
    end_job(self, burst);
    if (!grouped || !lk_groups_judge(burst, judge_group, self)) {
        lk_error_set(&burst->trouble, "out of memory");
        lk_select_none(burst, burst->trouble.text);
    }
}

void lk_judge_trim(lk_judge *self)
{
    lk_guard_trim(self->first);
    if (self->spare)
        lk_guard_trim(self->spare);
}

bool lk_judge_pin(lk_judge *self, void *memory, size_t bytes, lk_error *error)
{
    return lk_guard_pin(self->first, memory, bytes, error);
}

const char *lk_judge_fault(const lk_judge *self)
{
    return self->rest.fault.text[0] ? self->rest.fault.text : NULL;
}

bool lk_judge_rehearse(lk_judge *self, const lk_rules *rules, lk_shape shape, const void *pixels,
                       lk_error *error)
{
    const lk_format format = {shape, LK_UINT16};
    for (int i = 0; i < rules->frames; i++)
        self->use[i] = i == 0;

    lk_recipe recipe = rules->recipe;
    recipe.survey = needs_survey(rules, shape);
    lk_job *job = lk_guard_begin(self->first, &recipe, format, rules->frames, error);
    const bool ok =
        job && lk_guard_measure(self->first, job, 0, pixels, (lk_cutout){0}, error) &&
        (!recipe.survey || lk_guard_surveys(self->first, job, error)) &&
        lk_guard_score(self->first, job, rules->frames, self->use, NULL, &self->scores, error);
    lk_guard_end(self->first, job);
    return ok;
}
