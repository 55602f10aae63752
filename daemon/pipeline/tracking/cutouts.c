#include "daemon/pipeline/tracking/cutouts.h"

#include <stdlib.h>

#include "daemon/pipeline/screening/auto_region.h"
#include "daemon/pipeline/screening/rules.h"
#include "daemon/pipeline/tracking/cell_mask.h"
#include "daemon/pipeline/tracking/jitter.h"
#include "daemon/pipeline/tracking/self_calibration.h"
#include "daemon/pipeline/tracking/tracker.h"
#include "kernels/base/image_motion.h"
#include "kernels/metric/clarity/layout.h"

static const struct {
    /* A cutout's sides are multiples of this, so that bursts can share plans. */
    int side_step_pixels;
    int min_clear_pixels; /* An area clear of flares and edges is worth using from this side on. */
    /* The tiles would have found any better peak this near to a placed frame. */
    float searched_pixels;
    /* Within this distance of a flare, its halo is too steep for the rim of a mask. */
    int flare_margin_pixels;
    /* If more than the frames divided by this are lost, no alignment is trusted. */
    int many_lost_divisor;
    /* Tiles follow a scene whose rms motion exceeds this share of a tile's side. */
    double max_motion;
    /* A frame within this many times the rms motion of the mean has moved as the others do. */
    double ordinary_motion;
    /* Screening allows motion of this share of a side, so less explains no off-target frame. */
    double screened_motion;
    /* With fixed edges in a smaller share of the tiles, the other tiles outweigh them. */
    double max_edge_share;
    double min_fixed_rim;     /* A field stop has at least this share of its rim fixed. */
    double min_hidden_motion; /* in pixels rms; edges that hid this much did mislead the tiles */
    /* Tiles that find this many times the jitter, plus these pixels, took scene for pattern. */
    double max_jitter_factor, jitter_margin_pixels;
    double max_jitter_pixels; /* With more, fitting no pattern would do more harm than good. */
    double still_pixels;      /* With less jitter, the scene's own edges would seem fixed. */
    float max_masked_share;   /* A mask over more of the frame leaves too little to rank by. */
    /*
     * A flare multiplies the light above the background by more than this. Cloud that screening
     * passes does not.
     */
    float flare_growth;
} limits = {
    .side_step_pixels = 16,
    .min_clear_pixels = 48,
    .searched_pixels = 16,
    .flare_margin_pixels = 20,
    .many_lost_divisor = 8,
    .max_motion = 0.1,
    .ordinary_motion = 4,
    .screened_motion = 0.08,
    .max_edge_share = 0.5,
    .min_fixed_rim = 0.75,
    .min_hidden_motion = 1.5,
    .max_jitter_factor = 1.25,
    .jitter_margin_pixels = 0.1,
    .max_jitter_pixels = 0.45,
    .still_pixels = 0.3,
    .max_masked_share = 0.7F,
    .flare_growth = 3,
};

/* The state of one step. */
typedef struct cutout_search {
    lk_burst *burst;
    const lk_calibration *calibration; /* May be NULL. */
    const lk_frame_summaries *summaries;
    lk_shape shape;
    int anchor;   /* The index of the frame from which the tracker starts. */
    int position; /* The anchor's position in `summaries`, or -1. */
    /*
     * If the anchor is mostly sky, the box around its target, or the whole frame if it has several.
     * Otherwise it has no rows.
     */
    lk_rect target;
    bool use[LK_MAX_FRAMES];
    lk_alignment alignments[LK_MAX_FRAMES]; /* The tiles' results, as the tracker corrects them. */
} cutout_search;

/* Returns the best frame whose alignment is sure, or else a middle one, or -1 if none is in use. */
static int find_anchor(const cutout_search *self, const lk_scores *scores)
{
    int best = -1, middle = -1;
    for (int i = 0; i < self->burst->count; i++) {
        if (!self->use[i])
            continue;
        if (lk_alignment_is_sure(self->alignments[i]) &&
            (best < 0 || scores->of[i] > scores->of[best]))
            best = i;
        if (middle < 0 || 2 * i <= self->burst->count)
            middle = i;
    }
    return best >= 0 ? best : middle;
}

static int position_of(const lk_frame_summaries *summaries, int index)
{
    int position = summaries->count - 1;
    while (position >= 0 && summaries->frames[position].index != index)
        position--;
    return position;
}

/* A flare on a faint field looks like a target on sky, but the burst begins or ends without it. */
static bool is_lit_by_flare(const lk_frame_summaries *summaries, int position)
{
    const lk_frame_summary *own = &summaries->frames[position], *first = summaries->frames,
                           *last = first + summaries->count - 1;
    return own->mean - own->dark_mean > limits.flare_growth * fminf(first->mean - first->dark_mean,
                                                                    last->mean - last->dark_mean);
}

/* Returns the `target` of the frame at `position`. Scattered stars or hot pixels have no box. */
static lk_rect find_target(const lk_frame_summaries *summaries, int position, lk_shape shape)
{
    const lk_rect box = lk_find_target_in_frame(summaries, position, shape);
    if (lk_frame_summaries_are_mostly_sky(summaries))
        return box.rows ? box : (lk_rect){0, 0, shape.rows, shape.cols};
    return is_lit_by_flare(summaries, position) ? (lk_rect){0} : box;
}

static bool has_known_shift(const cutout_search *self, int index)
{
    return self->burst->slots[index].verdict == LK_UNRANKED &&
           (self->alignments[index].placed || index == self->anchor);
}

static lk_image_motion motion_of(const cutout_search *self)
{
    lk_image_motion motion = {0};
    for (int i = 0; i < self->burst->count; i++)
        if (has_known_shift(self, i))
            lk_image_motion_add(&motion,
                                (lk_shift){self->alignments[i].rows, self->alignments[i].cols});
    return motion;
}

static bool is_off_target(const lk_slot *slot)
{
    return slot->verdict == LK_INVALID && lk_text_equal(slot->reason, LK_OFF_TARGET);
}

static int count_off_target(const lk_burst *burst)
{
    int count = 0;
    for (int i = 0; i < burst->count; i++)
        count += is_off_target(&burst->slots[i]);
    return count;
}

static int count_lost(const cutout_search *self)
{
    int count = 0;
    for (int i = 0; i < self->burst->count; i++)
        count += self->use[i] && !lk_alignment_is_sure(self->alignments[i]);
    return count;
}

static void mark_all_doubtful(cutout_search *self)
{
    for (int i = 0; i < self->burst->count; i++)
        self->alignments[i].doubtful = true;
}

/*
 * Makes the off-target frames that the tracker found unranked again, if their target is small, or
 * if their motion explains the fault and is like the other frames' motion. Returns whether there
 * were any.
 */
static bool restore_moved_frames(const cutout_search *self)
{
    const lk_image_motion overall = motion_of(self);
    const double min_pixels = limits.screened_motion * LK_MIN(self->shape.rows, self->shape.cols);
    bool any = false;
    for (int i = 0; i < self->burst->count; i++) {
        const lk_alignment own = self->alignments[i];
        const double away =
            fmax(fabs(own.rows - overall.mean.rows), fabs(own.cols - overall.mean.cols));
        if (self->use[i] && is_off_target(&self->burst->slots[i]) && own.placed &&
            (self->target.rows ||
             (away > min_pixels && away < limits.ordinary_motion * lk_image_motion_rms(overall)))) {
            self->burst->slots[i].verdict = LK_UNRANKED;
            any = true;
        }
    }
    return any;
}

/*
 * Runs the tracker on the frames that are lost or off target. `first` has the tiles' alignments.
 * Sets `moved` if any frame needs another cutout.
 */
static bool track_lost_frames(cutout_search *self, const lk_alignment *first,
                              const lk_cell_mask *masked, bool *moved, lk_error *error)
{
    const lk_burst *burst = self->burst;
    for (int i = 0; i < burst->count; i++) {
        if (is_off_target(&burst->slots[i])) {
            self->use[i] = true;
            self->alignments[i] = (lk_alignment){.placed = false};
        }
    }
    if (!lk_track(burst, self->calibration, self->use, self->anchor, masked,
                  self->summaries->thread_pool, self->alignments, error))
        return false;
    *moved |= restore_moved_frames(self);
    for (int i = 0; i < burst->count; i++) {
        const lk_alignment now = self->alignments[i];
        const float jump = fmaxf(fabsf(now.rows - first[i].rows), fabsf(now.cols - first[i].cols));
        *moved |= has_known_shift(self, i) && now.placed &&
                  jump > (first[i].placed ? limits.searched_pixels : 0);
    }
    return true;
}

static int compare_floats(const void *left, const void *right)
{
    const float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* A range of shifts from the anchor along one axis, in pixels. */
typedef struct range {
    float low, high;
} range;

/*
 * Returns the range of all frames' shifts. If that exceeds half the frame's side, it returns the
 * range of at most that width that holds the most frames.
 */
static range range_of_shifts(const cutout_search *self, bool down)
{
    const lk_alignment anchor = self->alignments[self->anchor];
    const int side = down ? self->shape.rows : self->shape.cols;
    float shifts[LK_MAX_FRAMES];
    int count = 0;
    for (int i = 0; i < self->burst->count; i++)
        if (has_known_shift(self, i))
            shifts[count++] = down ? self->alignments[i].rows - anchor.rows
                                   : self->alignments[i].cols - anchor.cols;
    qsort(shifts, count, sizeof *shifts, compare_floats);

    range best = {0, 0};
    for (int first = 0, end = 0, max_count = 0; first < count; first++) {
        while (end < count && 2 * (shifts[end] - shifts[first]) <= (float)side)
            end++;
        if (end - first > max_count) {
            max_count = end - first;
            best = (range){shifts[first], shifts[end - 1]};
        }
    }
    return best;
}

/* Returns the part of the scene that all frames show, in the anchor's pixels. */
static lk_rect shared_area(const cutout_search *self, bool follows)
{
    const range still = {0, 0};
    const range down = follows ? range_of_shifts(self, true) : still;
    const range across = follows ? range_of_shifts(self, false) : still;
    return (lk_rect){(int)lroundf(-down.low), (int)lroundf(-across.low),
                     self->shape.rows - (int)lroundf(down.high - down.low),
                     self->shape.cols - (int)lroundf(across.high - across.low)};
}

/*
 * Returns the best part of `shared_area` that no frame has in a `masked` cell. It has no rows if
 * too little is left.
 */
static lk_rect clear_area(const cutout_search *self, const lk_cell_mask *masked, bool follows)
{
    const lk_rect none = {0}, shared = shared_area(self, follows);
    if (self->position < 0)
        return none;

    /* These are the shifts that `shared` allows for. */
    const range down = {(float)-shared.row, (float)(self->shape.rows - shared.rows - shared.row)};
    const range across = {(float)-shared.col, (float)(self->shape.cols - shared.cols - shared.col)};
    const lk_alignment anchor = self->alignments[self->anchor];
    lk_cell_mask ever_masked = {0};
    for (int i = 0; i < self->burst->count; i++)
        if (has_known_shift(self, i))
            lk_cell_mask_add_moved(
                &ever_masked, masked, self->summaries->grid,
                -fminf(fmaxf(self->alignments[i].rows - anchor.rows, down.low), down.high),
                -fminf(fmaxf(self->alignments[i].cols - anchor.cols, across.low), across.high));
    const lk_rect clear = lk_cell_mask_best_outside(
        &ever_masked, &self->summaries->frames[self->position], self->summaries->grid, shared);
    return LK_MIN(clear.rows, clear.cols) >= limits.min_clear_pixels ? clear : none;
}

static lk_rect resized(lk_rect rect, int rows, int cols)
{
    return (lk_rect){rect.row + (rect.rows - rows) / 2, rect.col + (rect.cols - cols) / 2, rows,
                     cols};
}

/* Returns the side of a cutout around a target of `length` pixels: at least a whole tile. */
static int side_around(int length, int of_frame)
{
    return LK_MIN(LK_MAX(LK_ROUND_UP(length, limits.side_step_pixels), LK_CLARITY_SIDE), of_frame);
}

static int side_within(int length)
{
    return length < 2 * limits.side_step_pixels
               ? length
               : length / limits.side_step_pixels * limits.side_step_pixels;
}

static void set_cutouts(const cutout_search *self, const lk_cell_mask *masked, bool follows)
{
    const lk_rect box = self->target, given = self->burst->region;
    lk_rect area = box.rows ? box : clear_area(self, masked, follows);
    if (!area.rows)
        area = shared_area(self, follows);
    if (!box.rows && given.rows)
        area = lk_rect_overlap(area, given);
    area = box.rows ? resized(area, side_around(box.rows, self->shape.rows),
                              side_around(box.cols, self->shape.cols))
                    : resized(area, side_within(area.rows), side_within(area.cols));
    if (LK_MIN(area.rows, area.cols) < LK_CLARITY_MIN_SIDE)
        area = given.rows ? given : (lk_rect){0, 0, self->shape.rows, self->shape.cols};
    const lk_alignment anchor = self->alignments[self->anchor];
    const float share = follows ? 1 : 0;
    self->burst->tracked = area;
    self->burst->cutouts_move = follows;
    for (int i = 0; i < self->burst->count; i++)
        if (self->use[i])
            self->burst->slots[i].cutout = (lk_cutout){
                area.row + (int)lroundf(share * (self->alignments[i].rows - anchor.rows)),
                area.col + (int)lroundf(share * (self->alignments[i].cols - anchor.cols))};
}

/* Finds the anchor and the target. Returns false if no frame is in use. */
static bool begin_search(cutout_search *self, const lk_scores *scores)
{
    self->shape = lk_burst_scored_format(self->burst).shape;
    for (int i = 0; i < self->burst->count; i++) {
        self->use[i] = self->burst->slots[i].verdict == LK_UNRANKED;
        self->alignments[i] = scores->alignments[i];
    }
    if ((self->anchor = find_anchor(self, scores)) < 0)
        return false;
    if ((self->position = position_of(self->summaries, self->anchor)) >= 0)
        self->target = find_target(self->summaries, self->position, self->shape);
    return true;
}

bool lk_cutouts_mask(lk_burst *burst, const lk_calibration *calibration,
                     const lk_frame_summaries *summaries, const lk_scores *scores, lk_error *error)
{
    cutout_search self = {.burst = burst, .calibration = calibration, .summaries = summaries};
    if (burst->params.skips_self_calibration || !begin_search(&self, scores))
        return true;
    bool found = false;
    if (!self.target.rows) {
        lk_cell_mask flare = {0};
        found = lk_has_bright_flare(summaries) &&
                lk_cell_mask_add_brightenings(&flare, summaries,
                                              lk_image_motion_rms(motion_of(&self))) &&
                lk_cell_mask_widen(&flare, summaries->grid, limits.flare_margin_pixels) <
                    limits.max_masked_share;
        if (found)
            burst->self_calibration = lk_self_calibrate_mask(burst, calibration, &flare, error);
    } else if (burst->received >= LK_SELF_CALIBRATION_MIN_FRAMES &&
               lk_frame_summaries_are_mostly_sky(summaries)) {
        if (!lk_find_wide_hot_spots(burst, calibration, &found, error))
            return false;
        if (found)
            burst->self_calibration = lk_self_calibrate_dark(burst, calibration, error);
    }
    return !found || burst->self_calibration;
}

/*
 * Finds the fixed edges, and returns whether they mislead too many tiles. A target whose rim does
 * not move may be the opening of a small field stop, and is treated as one if tiles fit inside.
 */
static bool find_edges(cutout_search *self, double motion_pixels, lk_cell_mask *edges)
{
    const lk_fixed_edges found = lk_find_fixed_edges(self->summaries, motion_pixels);
    const lk_rect inside =
        found.share_of_edges > 0 ? clear_area(self, &found.cells, false) : (lk_rect){0};
    const bool is_stop = found.share_of_edges > limits.min_fixed_rim &&
                         lk_rect_overlap(inside, self->target).rows > 0;
    if (self->target.rows && !is_stop)
        return false;
    self->target = (lk_rect){0};
    *edges = found.cells;
    const bool misleads = is_stop || found.share_of_tiles > limits.max_edge_share;
    if (misleads)
        self->burst->inside_edges = inside;
    return misleads;
}

static bool measure_jitter(const cutout_search *self, lk_jitter *jitter, lk_error *error)
{
    const lk_rect whole = {0, 0, self->shape.rows, self->shape.cols}, given = self->burst->region;
    const lk_rect area = self->target.rows ? self->target : given.rows ? given : whole;
    return lk_measure_jitter(self->burst, self->calibration, self->use, self->alignments, area,
                             jitter, error);
}

/* Returns whether the tiles took the scene for the sensor's pattern. A NaN jitter gives false. */
static bool is_exaggerated(lk_jitter jitter)
{
    return jitter.by_gradients < limits.max_jitter_pixels &&
           jitter.by_alignments >
               limits.max_jitter_factor * jitter.by_gradients + limits.jitter_margin_pixels;
}

/* The cutouts stand still, but have `cutouts_move`, under which no pattern is fitted. */
static void set_cutouts_without_pattern(cutout_search *self)
{
    for (int i = 0; i < self->burst->count; i++)
        self->alignments[i] = (lk_alignment){.placed = true};
    set_cutouts(self, &(lk_cell_mask){0}, true);
}

bool lk_cutouts_choose(lk_burst *burst, const lk_calibration *calibration,
                       const lk_frame_summaries *summaries, const lk_scores *scores,
                       lk_error *error)
{
    lk_calibration *first_step = burst->self_calibration;
    cutout_search self = {.burst = burst,
                          .calibration = first_step ? first_step : calibration,
                          .summaries = summaries};
    if (!begin_search(&self, scores))
        return true;

    lk_jitter jitter = {NAN, NAN};
    if (scores->varies && !measure_jitter(&self, &jitter, error))
        return false;
    if (is_exaggerated(jitter)) {
        set_cutouts_without_pattern(&self);
        return true;
    }

    const int side = LK_MIN(self.shape.rows, self.shape.cols);
    const double rms = lk_image_motion_rms(motion_of(&self));
    const bool is_still = jitter.by_gradients < limits.still_pixels;
    lk_cell_mask edges = {0};
    const bool avoids_edges = !is_still && find_edges(&self, rms, &edges);
    lk_cell_mask masked = edges;
    const bool flares = !self.target.rows && lk_cell_mask_add_brightenings(&masked, summaries, rms);

    /* If the tiles saw nothing vary, their shifts are chance, and do not count as motion. */
    bool moved = scores->varies && rms > limits.max_motion * LK_MIN(side, LK_CLARITY_SIDE);
    /* If many frames are lost, or a fixed edge may have held them, the rest only seem aligned. */
    if (count_lost(&self) * limits.many_lost_divisor > burst->received || (moved && avoids_edges))
        mark_all_doubtful(&self);
    /* Where the tiles saw nothing vary, only a small target can have moved unseen. */
    const bool target_may_be_missed =
        self.target.rows &&
        (scores->quality != 0 || lk_score_params_leaves_gaps(&burst->params.scoring, self.shape));
    const bool lost = count_lost(&self) > 0 && (target_may_be_missed || scores->varies);
    const bool may_have_moved =
        self.target.rows || limits.ordinary_motion * rms > limits.screened_motion * side;
    if ((lost || (may_have_moved && count_off_target(burst) > 0)) &&
        !track_lost_frames(&self, scores->alignments, &masked, &moved, error))
        return false;

    /* A mask has a sharp rim in the flare's halo, so tiles that avoid the flare are better. */
    const bool avoids_flare = flares && clear_area(&self, &masked, moved).rows > 0;
    if (avoids_flare) {
        lk_calibration_unref(first_step);
        burst->self_calibration = first_step = NULL;
        self.calibration = calibration;
    }
    if (moved || avoids_flare || avoids_edges)
        set_cutouts(&self, avoids_flare ? &masked : &edges, moved);
    if (!moved || burst->received < LK_SELF_CALIBRATION_MIN_FRAMES ||
        burst->params.skips_self_calibration || (first_step && self.target.rows))
        return true;
    burst->self_calibration = (self.target.rows ? lk_self_calibrate_dark : lk_self_calibrate_flat)(
        burst, self.calibration, error);
    lk_calibration_unref(first_step);
    return burst->self_calibration != NULL;
}

bool lk_scene_moves_inside_edges(const lk_burst *burst, const lk_scores *scores)
{
    lk_image_motion motion = {0};
    for (int i = 0; burst->inside_edges.rows && i < burst->count; i++) {
        const lk_alignment own = scores->alignments[i];
        const lk_cutout cutout = burst->slots[i].cutout;
        if (burst->slots[i].verdict == LK_UNRANKED && own.placed)
            lk_image_motion_add(
                &motion, (lk_shift){(double)own.rows + cutout.row, (double)own.cols + cutout.col});
    }
    return 2 * motion.count > burst->received &&
           lk_image_motion_rms(motion) > limits.min_hidden_motion;
}

void lk_cutouts_clear(lk_burst *burst)
{
    lk_calibration_unref(burst->self_calibration);
    burst->self_calibration = NULL;
    burst->tracked = (lk_rect){0};
    burst->cutouts_move = false;
    for (int i = 0; i < burst->count; i++)
        burst->slots[i].cutout = (lk_cutout){0};
}

bool lk_cutouts_reject_off_target(lk_burst *burst, const lk_frame_summaries *summaries,
                                  const lk_scores *scores)
{
    /* A flare changes the scene itself, so frames may fail to match without being off target. */
    bool any = false,
         flaring = (burst->tracked.rows || burst->self_calibration) && !burst->cutouts_move;
    for (int i = 0; burst->params.screen && i < summaries->count; i++)
        flaring |= summaries->frames[i].flaring;
    for (int i = 0; burst->params.screen && i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        const lk_alignment own = scores->alignments[i];
        if (slot->verdict == LK_UNRANKED &&
            (slot->reason ? !own.placed : own.foreign && !flaring)) {
            slot->verdict = LK_INVALID;
            slot->reason = LK_OFF_TARGET;
            any = true;
        }
    }
    return any;
}

void lk_cutouts_add_offsets(const lk_burst *burst, lk_scores *scores)
{
    for (int i = 0; burst->tracked.rows > 0 && i < burst->count; i++) {
        scores->alignments[i].rows += (float)(burst->slots[i].cutout.row - burst->tracked.row);
        scores->alignments[i].cols += (float)(burst->slots[i].cutout.col - burst->tracked.col);
    }
}
