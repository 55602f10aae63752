#include "daemon/pipeline/tracking/cutouts.h"

#include <stdlib.h>

#include "daemon/pipeline/screening/auto_region.h"
#include "daemon/pipeline/screening/off_target.h"
#include "daemon/pipeline/tracking/masked_cells.h"
#include "daemon/pipeline/tracking/self_calibration.h"
#include "daemon/pipeline/tracking/tracker.h"
#include "kernels/metric/clarity/layout.h"

enum {
    SIDE_STEP = 16,   /* the sides of what is tracked are multiples, so that bursts share plans */
    LEAST_CLEAR = 48, /* pixels along a side of an area that is worth keeping to */
    SEARCHED_PIXELS = 16, /* a placed frame would have gone to any better peak this near */
    FLARE_MARGIN = 20, /* pixels around a flare, in which its halo is too steep for a mask's rim */
    MANY_LOST = 8,     /* more than one frame in this many is much of a burst */
};

/* Motion, in rms and as a share of a tile's side, beyond which the tiles should follow it. */
static const double most_motion = 0.1;

/* A frame this many times the rms motion from the others' mean has moved as they do. */
static const double ordinary_motion = 4;

/* Motion that screening allows, as a share of the frame's side. Less excuses no frame. */
static const double screened_motion = 0.08;

/* With fixed edges in a smaller share of the tiles, the others outvote them. */
static const double most_edge_share = 0.5;

/* A mask over more of the frame than this leaves too little to rank by. */
static const float most_masked_share = 0.7F;

/* A flare multiplies the light above the background by more than cloud divides it in a sound frame.
 */
static const float flare_growth = 3;

/* Of some frames' shifts. */
typedef struct motion {
    double rows, cols; /* the mean */
    double rms;        /* about that, along one axis */
} motion;

typedef struct choice {
    lk_burst *burst;
    const lk_calibration *calibration; /* or NULL */
    const lk_frame_summaries *looks;
    lk_shape shape;
    int anchor; /* the frame from which the others are sought */
    int place;  /* of its look, or -1 */
    /* If that frame is mostly sky, the box around its target or the whole frame; else zeroed. */
    lk_rect target;
    bool use[LK_MAX_FRAMES];
    lk_alignment alignments[LK_MAX_FRAMES]; /* as far as they are known */
} choice;

/* The best frame whose alignment is sure, or else one in the middle; -1 if none is in use. */
static int find_anchor(const choice *self, const lk_scores *scores)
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

static int place_of_look(const lk_frame_summaries *looks, int index)
{
    int place = looks->count - 1;
    while (place >= 0 && looks->of[place].index != index)
        place--;
    return place;
}

/* A flare on a faint field looks like a target on sky, but the burst begins or ends without it. */
static bool is_lit_by_flare(const lk_frame_summaries *looks, int place)
{
    const lk_frame_summary *own = &looks->of[place], *first = looks->of,
                           *last = first + looks->count - 1;
    return own->mean - own->bottom >
           flare_growth * fminf(first->mean - first->bottom, last->mean - last->bottom);
}

/* Stars or hot pixels all over the sky leave no box. */
static lk_rect find_target(const lk_frame_summaries *looks, int place, lk_shape shape)
{
    const lk_rect box = lk_find_target_in_frame(looks, place, shape);
    if (lk_frame_summaries_are_mostly_sky(looks))
        return box.rows ? box : (lk_rect){0, 0, shape.rows, shape.cols};
    return is_lit_by_flare(looks, place) ? (lk_rect){0} : box;
}

/* Whether a frame is valid, and its shift is known. */
static bool counts(const choice *self, int index)
{
    return self->burst->slots[index].verdict == LK_UNRANKED &&
           (self->alignments[index].placed || index == self->anchor);
}

static motion motion_of(const choice *self)
{
    double rows = 0, cols = 0, squares = 0, count = 0;
    for (int i = 0; i < self->burst->count; i++) {
        const lk_alignment own = self->alignments[i];
        if (counts(self, i)) {
            rows += own.rows;
            cols += own.cols;
            squares += own.rows * own.rows + own.cols * own.cols;
            count++;
        }
    }
    return (motion){rows / count, cols / count,
                    sqrt(fmax(squares - (rows * rows + cols * cols) / count, 0) / count / 2)};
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

static int count_lost(const choice *self)
{
    int count = 0;
    for (int i = 0; i < self->burst->count; i++)
        count += self->use[i] && !lk_alignment_is_sure(self->alignments[i]);
    return count;
}

static void doubt_all(choice *self)
{
    for (int i = 0; i < self->burst->count; i++)
        self->alignments[i].doubtful = true;
}

/*
 * Makes the off-target frames that were found unranked again, if their target is small, or if their
 * motion explains them and is like the others'. Returns whether there were any.
 */
static bool excuse_motion(const choice *self)
{
    const motion usual = motion_of(self);
    const double least = screened_motion * LK_MIN(self->shape.rows, self->shape.cols);
    bool any = false;
    for (int i = 0; i < self->burst->count; i++) {
        const lk_alignment own = self->alignments[i];
        const double away = fmax(fabs(own.rows - usual.rows), fabs(own.cols - usual.cols));
        if (self->use[i] && is_off_target(&self->burst->slots[i]) && own.placed &&
            (self->target.rows || (away > least && away < ordinary_motion * usual.rms))) {
            self->burst->slots[i].verdict = LK_UNRANKED;
            any = true;
        }
    }
    return any;
}

/* Seeks the frames that are lost or off target. Sets `moved` if any needs another cutout. */
static bool seek_frames(choice *self, const lk_alignment *first, const lk_cell_mask *spoilt,
                        bool *moved, lk_error *error)
{
    const lk_burst *burst = self->burst;
    for (int i = 0; i < burst->count; i++) {
        if (is_off_target(&burst->slots[i])) {
            self->use[i] = true;
            self->alignments[i] = (lk_alignment){.placed = false};
        }
    }
    if (!lk_track(burst, self->calibration, self->use, self->anchor, spoilt, self->alignments,
                  error))
        return false;
    *moved |= excuse_motion(self);
    for (int i = 0; i < burst->count; i++) {
        const lk_alignment now = self->alignments[i];
        const float jump = fmaxf(fabsf(now.rows - first[i].rows), fabsf(now.cols - first[i].cols));
        *moved |=
            counts(self, i) && now.placed && jump > (first[i].placed ? (float)SEARCHED_PIXELS : 0);
    }
    return true;
}

static int compare_floats(const void *left, const void *right)
{
    const float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* Along one axis, of the frames' shifts from the anchor. */
typedef struct range {
    float low, high;
} range;

/* That of all the frames, or if they share under half of the side, of the most that do. */
static range range_of_shifts(const choice *self, bool down)
{
    const lk_alignment anchor = self->alignments[self->anchor];
    const int side = down ? self->shape.rows : self->shape.cols;
    float shifts[LK_MAX_FRAMES];
    int count = 0;
    for (int i = 0; i < self->burst->count; i++)
        if (counts(self, i))
            shifts[count++] = down ? self->alignments[i].rows - anchor.rows
                                   : self->alignments[i].cols - anchor.cols;
    qsort(shifts, count, sizeof *shifts, compare_floats);

    range best = {0, 0};
    for (int first = 0, end = 0, most = 0; first < count; first++) {
        while (end < count && 2 * (shifts[end] - shifts[first]) <= (float)side)
            end++;
        if (end - first > most) {
            most = end - first;
            best = (range){shifts[first], shifts[end - 1]};
        }
    }
    return best;
}

/* The part of the scene that the frames all show, in the anchor's pixels. */
static lk_rect shared_area(const choice *self, bool follows)
{
    const range still = {0, 0};
    const range down = follows ? range_of_shifts(self, true) : still;
    const range across = follows ? range_of_shifts(self, false) : still;
    return (lk_rect){(int)lroundf(-down.low), (int)lroundf(-across.low),
                     self->shape.rows - (int)lroundf(down.high - down.low),
                     self->shape.cols - (int)lroundf(across.high - across.low)};
}

/* The best part of that which no frame has in a spoilt cell; zeroed if too little is left. */
static lk_rect clear_area(const choice *self, const lk_cell_mask *spoilt, bool follows)
{
    const lk_rect none = {0}, shared = shared_area(self, follows);
    if (self->place < 0)
        return none;

    /* The shifts that `shared` allows for. */
    const range down = {(float)-shared.row, (float)(self->shape.rows - shared.rows - shared.row)};
    const range across = {(float)-shared.col, (float)(self->shape.cols - shared.cols - shared.col)};
    const lk_alignment anchor = self->alignments[self->anchor];
    lk_cell_mask ever = {0};
    for (int i = 0; i < self->burst->count; i++)
        if (counts(self, i))
            lk_cell_mask_add_moved(
                &ever, spoilt, self->looks->grid,
                -fminf(fmaxf(self->alignments[i].rows - anchor.rows, down.low), down.high),
                -fminf(fmaxf(self->alignments[i].cols - anchor.cols, across.low), across.high));
    const lk_rect clear =
        lk_cell_mask_best_outside(&ever, &self->looks->of[self->place], self->looks->grid, shared);
    return LK_MIN(clear.rows, clear.cols) >= LEAST_CLEAR ? clear : none;
}

static lk_rect resized(lk_rect rect, int rows, int cols)
{
    return (lk_rect){rect.row + (rect.rows - rows) / 2, rect.col + (rect.cols - cols) / 2, rows,
                     cols};
}

/* A whole tile at least, for a small target. */
static int side_around(int length, int of_frame)
{
    return LK_MIN(LK_MAX(LK_ROUND_UP(length, SIDE_STEP), LK_CLARITY_SIDE), of_frame);
}

static int side_within(int length)
{
    return length < 2 * SIDE_STEP ? length : length / SIDE_STEP * SIDE_STEP;
}

static void set_cutouts(const choice *self, const lk_cell_mask *spoilt, bool follows)
{
    const lk_rect box = self->target, given = self->burst->region;
    lk_rect area = box.rows ? box : clear_area(self, spoilt, follows);
    if (!area.rows)
        area = shared_area(self, follows);
    if (!box.rows && given.rows)
        area = lk_rect_overlap(area, given);
    area = box.rows ? resized(area, side_around(box.rows, self->shape.rows),
                              side_around(box.cols, self->shape.cols))
                    : resized(area, side_within(area.rows), side_within(area.cols));
    if (LK_MIN(area.rows, area.cols) < LK_CLARITY_LEAST_SIDE)
        area = given.rows ? given : (lk_rect){0, 0, self->shape.rows, self->shape.cols};
    const lk_alignment anchor = self->alignments[self->anchor];
    const float share = follows ? 1 : 0;
    self->burst->tracked = area;
    self->burst->follows = follows;
    for (int i = 0; i < self->burst->count; i++)
        if (self->use[i])
            self->burst->slots[i].cutout = (lk_cutout){
                area.row + (int)lroundf(share * (self->alignments[i].rows - anchor.rows)),
                area.col + (int)lroundf(share * (self->alignments[i].cols - anchor.cols))};
}

/* False if no frame is in use. */
static bool begin_choice(choice *self, const lk_scores *scores)
{
    self->shape = lk_burst_scored_format(self->burst).shape;
    for (int i = 0; i < self->burst->count; i++) {
        self->use[i] = self->burst->slots[i].verdict == LK_UNRANKED;
        self->alignments[i] = scores->alignments[i];
    }
    if ((self->anchor = find_anchor(self, scores)) < 0)
        return false;
    if ((self->place = place_of_look(self->looks, self->anchor)) >= 0)
        self->target = find_target(self->looks, self->place, self->shape);
    return true;
}

bool lk_cutouts_mask(lk_burst *burst, const lk_calibration *calibration,
                     const lk_frame_summaries *looks, const lk_scores *scores, lk_error *error)
{
    choice self = {.burst = burst, .calibration = calibration, .looks = looks};
    if (burst->params.lacks_room_to_calibrate || !begin_choice(&self, scores))
        return true;
    bool found = false;
    if (!self.target.rows) {
        lk_cell_mask flare = {0};
        found = lk_has_bright_flare(looks) &&
                lk_add_brightenings(&flare, looks, motion_of(&self).rms) &&
                lk_cell_mask_widen(&flare, looks->grid, FLARE_MARGIN) < most_masked_share;
        if (found)
            burst->self_calibration = lk_self_mask(burst, calibration, &flare, error);
    } else if (burst->received >= LK_LEAST_CALIBRATING &&
               lk_frame_summaries_are_mostly_sky(looks)) {
        if (!lk_find_wide_hot_spots(burst, calibration, &found, error))
            return false;
        if (found)
            burst->self_calibration = lk_self_dark(burst, calibration, error);
    }
    return !found || burst->self_calibration;
}

bool lk_cutouts_choose(lk_burst *burst, const lk_calibration *calibration,
                       const lk_frame_summaries *looks, const lk_scores *scores, lk_error *error)
{
    lk_calibration *masked = burst->self_calibration;
    choice self = {.burst = burst, .calibration = masked ? masked : calibration, .looks = looks};
    if (!begin_choice(&self, scores))
        return true;

    const int side = LK_MIN(self.shape.rows, self.shape.cols);
    const double rms = motion_of(&self).rms;
    lk_cell_mask edges = {0};
    const double edge_share = self.target.rows ? 0 : lk_add_fixed_edges(&edges, looks, rms);
    lk_cell_mask spoilt = edges;
    const bool flares = !self.target.rows && lk_add_brightenings(&spoilt, looks, rms);

    /* Where the tiles saw nothing change, only a small target can have moved unseen. */
    bool moved = scores->varies && rms > most_motion * LK_MIN(side, LK_CLARITY_SIDE);
    /* If many frames are lost, or an edge may have held them, the rest only seem aligned. */
    if (count_lost(&self) * MANY_LOST > burst->received || (moved && edge_share > most_edge_share))
        doubt_all(&self);
    const bool may_hide =
        self.target.rows &&
        (scores->quality != 0 || lk_score_params_leaves_gaps(&burst->params.scoring, self.shape));
    const bool lost = count_lost(&self) > 0 && (may_hide || scores->varies);
    const bool excusable = self.target.rows || ordinary_motion * rms > screened_motion * side;
    if ((lost || (excusable && count_off_target(burst) > 0)) &&
        !seek_frames(&self, scores->alignments, &spoilt, &moved, error))
        return false;

    /* A mask's rim in a flare's halo is sharp, so tiles that keep off the flare are better. */
    const bool avoids_flare = flares && clear_area(&self, &spoilt, moved).rows > 0;
    if (avoids_flare) {
        lk_calibration_drop(masked);
        burst->self_calibration = masked = NULL;
        self.calibration = calibration;
    }
    if (moved || avoids_flare || edge_share > most_edge_share)
        set_cutouts(&self, avoids_flare ? &spoilt : &edges, moved);
    if (!moved || burst->received < LK_LEAST_CALIBRATING || burst->params.lacks_room_to_calibrate ||
        (masked && self.target.rows))
        return true;
    burst->self_calibration =
        (self.target.rows ? lk_self_dark : lk_self_flat)(burst, self.calibration, error);
    lk_calibration_drop(masked);
    return burst->self_calibration != NULL;
}

void lk_cutouts_clear(lk_burst *burst)
{
    lk_calibration_drop(burst->self_calibration);
    burst->self_calibration = NULL;
    burst->tracked = (lk_rect){0};
    burst->follows = false;
    for (int i = 0; i < burst->count; i++)
        burst->slots[i].cutout = (lk_cutout){0};
}

bool lk_cutouts_reject_strays(lk_burst *burst, const lk_frame_summaries *looks,
                              const lk_scores *scores)
{
    /* A flare makes the scene itself another. */
    bool any = false, flaring = (burst->tracked.rows || burst->self_calibration) && !burst->follows;
    for (int i = 0; burst->params.screen && i < looks->count; i++)
        flaring |= looks->of[i].flaring;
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

void lk_cutouts_add_corners(const lk_burst *burst, lk_scores *scores)
{
    for (int i = 0; burst->tracked.rows > 0 && i < burst->count; i++) {
        scores->alignments[i].rows += (float)(burst->slots[i].cutout.row - burst->tracked.row);
        scores->alignments[i].cols += (float)(burst->slots[i].cutout.col - burst->tracked.col);
    }
}
