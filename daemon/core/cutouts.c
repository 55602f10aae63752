#include "daemon/core/cutouts.h"

#include <stdlib.h>

#include "daemon/core/ignored.h"
#include "daemon/core/region.h"
#include "daemon/core/target.h"
#include "daemon/core/tracker.h"
#include "kernels/metric/clarity/layout.h"

/* The sides of what is tracked are multiples of this, so that bursts can share a plan. */
enum { SIDE_STEP = 32 };

/* More than one frame in this many is much of a burst. */
enum { MANY_LOST = 8 };

/* Motion, in rms and as a share of a tile's side, beyond which the tiles should follow it. */
static const double most_motion = 0.1;

/* With fixed edges in a smaller share of the tiles, the others outvote them. */
static const double most_edge_share = 0.5;

typedef struct choice {
    lk_burst *burst;
    const lk_looks *looks;
    lk_alignment *alignments;
    lk_shape shape;
    int anchor;     /* the frame from which the others are sought */
    lk_rect target; /* the box around a small target in that frame; else no rows */
    bool use[LK_MAX_FRAMES];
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

/* The rms distance along one axis of the placed frames from their mean. */
static double motion_of(const choice *self)
{
    double rows = 0, cols = 0, squares = 0, count = 0;
    for (int i = 0; i < self->burst->count; i++) {
        const lk_alignment own = self->alignments[i];
        if (self->use[i] && own.placed) {
            rows += own.rows;
            cols += own.cols;
            squares += own.rows * own.rows + own.cols * own.cols;
            count++;
        }
    }
    return count > 0 ? sqrt(fmax(squares - (rows * rows + cols * cols) / count, 0) / count / 2) : 0;
}

static lk_rect find_target(const choice *self)
{
    for (int place = 0; place < self->looks->count; place++)
        if (self->looks->of[place].index == self->anchor)
            return lk_find_target_in_frame(self->looks, place, self->shape);
    return (lk_rect){0};
}

static bool is_off_target(const lk_slot *slot)
{
    return slot->verdict == LK_INVALID && lk_text_equal(slot->reason, LK_OFF_TARGET);
}

/* Whether a frame is in use and not surely aligned, or else is off target. */
static bool has_lost_frames(const choice *self, bool off_target)
{
    for (int i = 0; i < self->burst->count; i++)
        if (off_target ? is_off_target(&self->burst->slots[i])
                       : self->use[i] && !lk_alignment_is_sure(self->alignments[i]))
            return true;
    return false;
}

static void use_off_target_frames(choice *self)
{
    for (int i = 0; i < self->burst->count; i++)
        if (is_off_target(&self->burst->slots[i])) {
            self->use[i] = true;
            self->alignments[i] = (lk_alignment){.placed = false};
        }
}

/* Where much of a burst went astray, the rest may only seem to be aligned. */
static void doubt_all_if_many(const choice *self)
{
    int used = 0, lost = 0;
    for (int i = 0; i < self->burst->count; i++) {
        used += self->use[i];
        lost += self->use[i] && !lk_alignment_is_sure(self->alignments[i]);
    }
    for (int i = 0; lost * MANY_LOST > used && i < self->burst->count; i++)
        self->alignments[i].doubtful = true;
}

/* One axis of what is tracked, in the pixels of a frame whose shift is 0. */
typedef struct extent {
    int first, length;
} extent;

static int by_value(const void *left, const void *right)
{
    const float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

/* What all frames show, or if that is under half of the side, the half that most do. */
static extent common_extent(const choice *self, bool down)
{
    const int side = down ? self->shape.rows : self->shape.cols;
    float shifts[LK_MAX_FRAMES];
    int count = 0;
    for (int i = 0; i < self->burst->count; i++)
        if (self->use[i] && (self->alignments[i].placed || i == self->anchor))
            shifts[count++] = down ? self->alignments[i].rows : self->alignments[i].cols;
    qsort(shifts, count, sizeof *shifts, by_value);

    float low = shifts[0], high = shifts[0];
    for (int first = 0, end = 0, most = 0; first < count; first++) {
        while (end < count && 2 * (shifts[end] - shifts[first]) <= (float)side)
            end++;
        if (end - first > most) {
            most = end - first;
            low = shifts[first];
            high = shifts[end - 1];
        }
    }
    const int shared = side - (int)ceilf(high - low);
    const int length = shared < 2 * SIDE_STEP ? shared : shared / SIDE_STEP * SIDE_STEP;
    return (extent){(int)lroundf(((float)(side - length) - low - high) / 2), length};
}

/* A whole tile at least, around a box that lies at `first` in a frame with that shift. */
static extent extent_around(int first, int length, float shift, int side)
{
    const int wide = LK_MIN(LK_MAX(LK_ROUND_UP(length, SIDE_STEP), LK_CLARITY_SIDE), side);
    return (extent){first + (length - wide) / 2 - (int)lroundf(shift), wide};
}

static void follow_scene(const choice *self)
{
    lk_burst *burst = self->burst;
    const lk_rect box = self->target;
    const lk_alignment anchor = self->alignments[self->anchor];
    const extent down = box.rows ? extent_around(box.row, box.rows, anchor.rows, self->shape.rows)
                                 : common_extent(self, true);
    const extent across = box.rows ? extent_around(box.col, box.cols, anchor.cols, self->shape.cols)
                                   : common_extent(self, false);
    if (LK_MIN(down.length, across.length) < LK_CLARITY_LEAST_SIDE)
        return;
    for (int i = 0; i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        if (!self->use[i])
            continue;
        slot->corner_row = down.first + (int)lroundf(self->alignments[i].rows);
        slot->corner_col = across.first + (int)lroundf(self->alignments[i].cols);
        if (self->alignments[i].placed)
            slot->verdict = LK_UNRANKED; /* which it is already, unless it was off target */
    }
    const lk_slot *at = &burst->slots[self->anchor];
    burst->tracked = (lk_rect){at->corner_row, at->corner_col, down.length, across.length};
}

bool lk_cutouts_choose(lk_burst *burst, const lk_looks *looks, lk_scores *scores, lk_error *error)
{
    choice self = {burst, looks, scores->alignments, .shape = lk_burst_scored_format(burst).shape};
    for (int i = 0; i < burst->count; i++)
        self.use[i] = burst->slots[i].verdict == LK_UNRANKED;
    if ((self.anchor = find_anchor(&self, scores)) < 0)
        return true;

    const double motion = motion_of(&self);
    const int tile = LK_MIN(LK_MIN(self.shape.rows, self.shape.cols), LK_CLARITY_SIDE);
    const bool lost = has_lost_frames(&self, false), strayed = has_lost_frames(&self, true);
    bool moved = motion > most_motion * tile;
    if (lost || strayed || moved)
        self.target = find_target(&self);
    if (self.target.rows)
        use_off_target_frames(&self);

    lk_cell_mask all = {0};
    const bool many_edges = lk_ignore_fixed_edges(&all, looks, motion) > most_edge_share;
    lk_ignore_brightenings(&burst->ignored, looks, motion);
    lk_cell_mask_add(&all, &burst->ignored);
    if (self.target.rows)
        all = burst->ignored = (lk_cell_mask){0};

    /* Where the tiles saw nothing change, only a small target can have moved unseen. */
    if (self.target.rows ? lost || strayed : lost && scores->varies) {
        bool found_elsewhere;
        doubt_all_if_many(&self);
        if (!lk_track(burst, self.use, self.anchor, &all, self.alignments, &found_elsewhere, error))
            return false;
        moved |= found_elsewhere;
    }
    if (moved)
        follow_scene(&self);
    if (moved || many_edges)
        burst->ignored = all;
    return true;
}

bool lk_cutouts_are_used(const lk_burst *burst)
{
    return burst->tracked.rows > 0 || burst->ignored.grid.down > 0;
}

lk_cutout lk_cutout_of(const lk_burst *burst, int index)
{
    const lk_slot *slot = &burst->slots[index];
    return (lk_cutout){slot->corner_row, slot->corner_col, burst->ignored};
}

bool lk_cutouts_reject_strays(lk_burst *burst, const lk_scores *scores)
{
    bool any = false;
    for (int i = 0; burst->rules.screen && i < burst->count; i++) {
        lk_slot *slot = &burst->slots[i];
        const lk_alignment own = scores->alignments[i];
        if (slot->verdict == LK_UNRANKED && (slot->reason ? !own.placed : own.foreign)) {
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
        scores->alignments[i].rows += (float)(burst->slots[i].corner_row - burst->tracked.row);
        scores->alignments[i].cols += (float)(burst->slots[i].corner_col - burst->tracked.col);
    }
}
