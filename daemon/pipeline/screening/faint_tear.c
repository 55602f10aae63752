/*
 * The screening rule for torn frames in faint light, where noise hides the seams.
 *
 * The textures of up to `BATCH` consecutive frames are aligned to whole cells and summed. Each
 * frame is then correlated, row by row, with the sum of the others. It is torn if a band of rows
 * fails to match where the rest does, matches somewhere else, and matches in place in most other
 * frames.
 */
#include "daemon/pipeline/screening/rules.h"

#include <stdlib.h>

#include "kernels/cpu/simd.h"

enum {
    BATCH = 16, /* The scene changes little within this many frames. */
    /* The image is followed this many cells from where the batch's first frame has it. */
    MARGIN = 8,
    SIDE = LK_GRID + 2 * MARGIN,
};

static const struct {
    int min_batch_frames; /* With fewer frames, it is unclear which one differs from the rest. */
    int motion_pixels;    /* The image is sought this far from where it was in the frame before. */
    int band_reach_cells; /* A band is sought this far up and down. Sideways, it may be anywhere. */
    /* A band, and the rest of the frame, each need this many textured cells. A star has fewer. */
    float min_texture_cells;
    /* Texture is clipped at this many times its mean, so that no edge outweighs the rest. */
    float texture_clip;

    float aligned_correlation; /* From this correlation on, no better shift is sought. */
    /* Two displaced rows of cells would lower the correlation below this. */
    float intact_correlation;
    /* A band matches if it has this share of the correlation of the rest of the frame. */
    float matching_share;
    /* Beyond this, Fisher's transform would make tiny differences significant. */
    float max_correlation;
    /* Neighbouring differences share cells, so this many count as one independent sample. */
    float cells_per_sample;

    /* Noise seldom gives this many standard deviations, even at the best of all shifts. */
    float chance_sigmas;
    /* A displaced band matches worse than the rest by this many standard deviations. */
    float mismatch_sigmas;
    /* A band has moved if a small shift improves its match by this many standard deviations. */
    float motion_sigmas;
    int min_moving_frames; /* A band that moves in this many other frames is not torn. */
    /* A band normally matches if it fails in fewer than the batch's frames divided by this. */
    int failure_divisor;
} limits = {
    .min_batch_frames = 4,
    .motion_pixels = 24,
    .band_reach_cells = 5,
    .min_texture_cells = 24,
    .texture_clip = 1.5f,
    .aligned_correlation = 0.7f,
    .intact_correlation = 0.95f,
    .matching_share = 0.5f,
    .max_correlation = 0.95f,
    .cells_per_sample = 1.5f,
    .chance_sigmas = 4,
    .mismatch_sigmas = 2,
    .motion_sigmas = 3,
    .min_moving_frames = 2,
    .failure_divisor = 3,
};

/* A shift, in cells. */
typedef struct shift {
    int down, across;
} shift;

/* The sums that give the correlation of a frame with the others. */
typedef struct match {
    float product;     /* The sum of the frame's texture times the others'. */
    float own, others; /* The sums of their squares. */
    float cells;       /* The number of cells in which both have texture. */
} match;

/* The rows of cells from `first` to `end` - 1. */
typedef struct band {
    int first, end;
} band;

/* One frame of a batch. */
typedef struct batch_frame {
    float texture[LK_GRID][LK_GRID]; /* From -1 to 1, and 0 in the sky and in missing cells. */
    float energy;                    /* The sum of the squares of `texture`. */
    shift offset;                    /* Where the frame lies in the batch's `sum`. */
    match rows[LK_GRID];
} batch_frame;

typedef struct batch {
    lk_grid grid;
    int count;
    batch_frame frames[BATCH];
    float sum[SIDE][SIDE];
} batch;

/*
 * Copies the cells that are lit and have only lit neighbours, and makes the others NaN. The edge of
 * a field stop is not part of the scene.
 */
static void keep_interior(float (*to)[LK_GRID], const lk_frame_summaries *summaries,
                          const lk_frame_summary *summary)
{
    const float(*cells)[LK_GRID] = summary->stats->cells;
    const float limb = summaries->black + (summary->dark_mean + summary->lit_mean) / 2;
    for (int y = 0; y < LK_GRID; y++) {
        const float *above = cells[LK_MAX(y - 1, 0)], *below = cells[LK_MIN(y + 1, LK_GRID - 1)];
        float darkest[LK_GRID + 2] = {[0] = INFINITY, [LK_GRID + 1] = INFINITY};
        for (int x = 0; x < LK_GRID; x++) {
            const float darker = LK_MIN(above[x], cells[y][x]);
            darkest[x + 1] = LK_MIN(below[x], darker);
        }
        for (int x = 0; x < LK_GRID; x++) {
            const float darker = LK_MIN(darkest[x], darkest[x + 1]);
            to[y][x] = LK_MIN(darkest[x + 2], darker) > limb ? cells[y][x] : NAN;
        }
    }
}

/*
 * A cell's texture is the difference between its right and left neighbours. `cells` has `rows` rows
 * of `LK_GRID`, one after another.
 */
LK_INLINE void fill_texture(batch_frame *self, const float *cells, int rows)
{
    const int length = rows * LK_GRID;
    float *steps = (float *)&self->texture;
#pragma omp simd
    for (int i = 1; i < length - 1; i++) {
        const float step = cells[i + 1] - cells[i - 1];
        steps[i] = isnan(step) ? 0 : step;
    }
    for (int y = 0; y < rows; y++)
        steps[y * LK_GRID] = steps[y * LK_GRID + LK_GRID - 1] = 0;

    float total = 0, count = 0, energy = 0;
#pragma omp simd reduction(+ : total, count) simdlen(LK_GRID)
    for (int i = 0; i < length; i++) {
        total += fabsf(steps[i]);
        count += steps[i] != 0 ? 1.0f : 0.0f;
    }
    const float scale = total > 0 ? count / (limits.texture_clip * total) : 0;
#pragma omp simd reduction(+ : energy) simdlen(LK_GRID)
    for (int i = 0; i < length; i++) {
        const float floored = LK_MAX(scale * steps[i], -1.0f);
        steps[i] = LK_MIN(floored, 1.0f);
        energy += steps[i] * steps[i];
    }
    self->energy = energy;
}

LK_INLINE const float *sum_row(const batch *self, shift offset, int y)
{
    return &self->sum[MARGIN + offset.down + y][MARGIN + offset.across];
}

/* Returns the correlation that `frame` would have with the sum so far, at `offset`. */
LK_INLINE float correlation_at(const batch *self, const batch_frame *frame, shift offset)
{
    float products[LK_GRID] = {0}, squares[LK_GRID] = {0}, product = 0, energy = 0;
    for (int y = 0; y < self->grid.down; y++) {
        const float *sum = sum_row(self, offset, y);
        for (int x = 0; x < LK_GRID; x++) {
            products[x] += frame->texture[y][x] * sum[x];
            squares[x] += sum[x] * sum[x];
        }
    }
#pragma omp simd reduction(+ : product, energy)
    for (int x = 0; x < LK_GRID; x++) {
        product += products[x];
        energy += squares[x];
    }
    return product > 0 ? product / sqrtf(energy * frame->energy) : 0;
}

/* Sets the frame's `offset` to the best one near `last`, and returns its correlation there. */
LK_INLINE float align(const batch *self, batch_frame *frame, shift last)
{
    const lk_grid grid = self->grid;
    const int down = LK_CEIL_DIV(limits.motion_pixels * grid.down, grid.rows);
    const int across = LK_CEIL_DIV(limits.motion_pixels / LK_RUN_PIXELS * grid.across, grid.runs);
    frame->offset = last;
    float highest = correlation_at(self, frame, last);
    if (highest >= limits.aligned_correlation)
        return highest;
    for (int y = LK_MAX(last.down - down, -MARGIN); y <= LK_MIN(last.down + down, MARGIN); y++) {
        for (int x = LK_MAX(last.across - across, -MARGIN);
             x <= LK_MIN(last.across + across, MARGIN); x++) {
            const float each = correlation_at(self, frame, (shift){y, x});
            if (each > highest) {
                highest = each;
                frame->offset = (shift){y, x};
            }
        }
    }
    return highest;
}

/* Matches a row of a frame with the same row of the sum, less the frame's own part in that sum. */
LK_INLINE match match_row(const float *own, const float *sum)
{
    float product = 0, squares = 0, others = 0, cells = 0;
#pragma omp simd reduction(+ : product, squares, others, cells)
    for (int x = 0; x < LK_GRID; x++) {
        const float counts = ((own[x] != 0) & (sum[x] != own[x])) ? 1.0f : 0.0f;
        const float other = counts * (sum[x] - own[x]);
        product += own[x] * other;
        squares += counts * own[x] * own[x];
        others += other * other;
        cells += counts;
    }
    return (match){product, squares, others, cells};
}

/*
 * Aligns and sums the frames. Returns false, without filling their `rows`, if all match so well
 * that none can have a displaced band.
 */
LK_INLINE bool fill_batch(batch *self, const lk_frame_summaries *summaries, const int *positions,
                          bool has_sky)
{
    memset(self->sum, 0, sizeof self->sum);
    self->frames[0].offset = (shift){0, 0};
    float lowest = 1;
    for (int i = 0; i < self->count; i++) {
        batch_frame *frame = &self->frames[i];
        const lk_frame_summary *summary = &summaries->frames[positions[i]];
        float interior[LK_GRID][LK_GRID];
        if (has_sky)
            keep_interior(interior, summaries, summary);
        fill_texture(frame,
                     has_sky ? (const float *)&interior : (const float *)&summary->stats->cells,
                     self->grid.down);
        if (i > 0)
            lowest = fminf(lowest, align(self, frame, frame[-1].offset));
        for (int y = 0; y < self->grid.down; y++) {
            float *sum = &self->sum[MARGIN + frame->offset.down + y][MARGIN + frame->offset.across];
#pragma omp simd
            for (int x = 0; x < LK_GRID; x++)
                sum[x] += frame->texture[y][x];
        }
    }
    if (lowest >= limits.intact_correlation)
        return false;
    for (batch_frame *frame = self->frames; frame < self->frames + self->count; frame++)
        for (int y = 0; y < self->grid.down; y++)
            frame->rows[y] = match_row(frame->texture[y], sum_row(self, frame->offset, y));
    return true;
}

LK_TARGET_AVX2
static bool fill_batch_avx2(batch *self, const lk_frame_summaries *summaries, const int *positions,
                            bool has_sky)
{
    return fill_batch(self, summaries, positions, has_sky);
}

static match add_matches(match a, match b)
{
    return (match){a.product + b.product, a.own + b.own, a.others + b.others, a.cells + b.cells};
}

/* Returns the match of the band `rows` if `inside`, and otherwise that of all other rows. */
static match match_of(const batch *self, const batch_frame *frame, band rows, bool inside)
{
    match total = {0};
    for (int y = 0; y < self->grid.down; y++)
        if ((y >= rows.first && y < rows.end) == inside)
            total = add_matches(total, frame->rows[y]);
    return total;
}

static float correlation(match self)
{
    return self.own * self.others > 0 ? self.product / sqrtf(self.own * self.others) : 0;
}

/* Returns by how many standard deviations the correlation of `self` exceeds `other`. */
static float sigmas_over(match self, float other)
{
    return (atanhf(fminf(correlation(self), limits.max_correlation)) -
            atanhf(fminf(other, limits.max_correlation))) *
           sqrtf(self.cells / limits.cells_per_sample);
}

/* Returns the band that falls furthest short of matching as well as the frame's better rows do. */
static band worst_band(const batch *self, const batch_frame *frame)
{
    const match all = match_of(self, frame, (band){0, 0}, false);
    match better = {0};
    for (int y = 0; y < self->grid.down; y++)
        if (frame->rows[y].product * all.others >= all.product * frame->rows[y].others)
            better = add_matches(better, frame->rows[y]);

    band worst = {0, 0};
    float shortfall = 0, max_shortfall = 0;
    for (int y = 0, first = 0; y < self->grid.down; y++) {
        const match *row = &frame->rows[y];
        shortfall +=
            limits.matching_share * better.product * row->others - row->product * better.others;
        if (shortfall <= 0) {
            shortfall = 0;
            first = y + 1;
        } else if (shortfall > max_shortfall) {
            max_shortfall = shortfall;
            worst = (band){first, y + 1};
        }
    }
    return worst;
}

/* Matches a band with the other frames' sum, after moving it `by` a shift that wraps sideways. */
static match match_moved(const batch *self, const batch_frame *frame, band rows, shift by)
{
    const int across = self->grid.across, rotation = (by.across + across) % across;
    match total = {0};
    for (int y = LK_MAX(rows.first + by.down, 0); y < LK_MIN(rows.end + by.down, self->grid.down);
         y++) {
        const float *from = frame->texture[y - by.down], *sum = sum_row(self, frame->offset, y);
        float moved[LK_GRID] = {0}, with_moved[LK_GRID];
        memcpy(moved + rotation, from, (across - rotation) * sizeof *from);
        memcpy(moved, from + across - rotation, rotation * sizeof *from);
        for (int x = 0; x < LK_GRID; x++)
            with_moved[x] = sum[x] - frame->texture[y][x] + moved[x];
        total = add_matches(total, match_row(moved, with_moved));
    }
    return total;
}

/*
 * Returns the shift at which a band matches best. Without `far` it tries the shifts of up to one
 * cell, which seeing can cause. With `far` it tries only larger ones.
 */
static shift best_shift(const batch *self, const batch_frame *frame, band rows, bool far)
{
    const int half = self->grid.across / 2, max_down = far ? limits.band_reach_cells : 1;
    shift best = {0, 0};
    float highest = 0;
    for (int down = -max_down; down <= max_down; down++) {
        const int reach = far && down == 0 ? half : LK_MIN(max_down, half);
        for (int across = -reach; across <= reach; across++) {
            if (far && abs(down) <= 1 && abs(across) <= 1)
                continue;
            const match each = match_moved(self, frame, rows, (shift){down, across});
            if (each.cells >= limits.min_texture_cells && sigmas_over(each, 0) > highest) {
                highest = sigmas_over(each, 0);
                best = (shift){down, across};
            }
        }
    }
    return best;
}

/*
 * Returns whether the band matches far better at some shift at which the rest of the frame does
 * not. A straight limb would match in both.
 */
static bool matches_elsewhere(const batch *self, const batch_frame *frame, band rows,
                              float min_correlation)
{
    const shift near = best_shift(self, frame, rows, false);
    const shift far = best_shift(self, frame, rows, true);
    const match moved = match_moved(self, frame, rows, far);
    const match rest =
        add_matches(match_moved(self, frame, (band){0, rows.first}, far),
                    match_moved(self, frame, (band){rows.end, self->grid.down}, far));
    const float unmoved = fmaxf(correlation(match_moved(self, frame, rows, near)), 0);
    return correlation(moved) >= min_correlation &&
           sigmas_over(moved, unmoved) >= limits.chance_sigmas &&
           correlation(rest) < limits.matching_share * correlation(moved);
}

/* Rows that show only what is fixed on the sensor fail to match whenever the image moves. */
static bool usually_matches(const batch *self, const batch_frame *frame, band rows)
{
    int failures = 0;
    for (const batch_frame *other = self->frames; other < self->frames + self->count; other++)
        failures += other != frame &&
                    correlation(match_of(self, other, rows, true)) <
                        limits.matching_share * correlation(match_of(self, other, rows, false));
    return limits.failure_divisor * failures < self->count;
}

/* Returns whether the band moves against the rest in other frames too, like a scene on fringes. */
static bool moves_in_other_frames(const batch *self, const batch_frame *frame, band rows)
{
    int moved = 0;
    for (const batch_frame *other = self->frames; other < self->frames + self->count; other++) {
        const match near = match_moved(self, other, rows, best_shift(self, other, rows, false));
        const float in_place = correlation(match_of(self, other, rows, true));
        moved += other != frame && sigmas_over(near, fmaxf(in_place, 0)) >= limits.motion_sigmas;
    }
    return moved >= limits.min_moving_frames;
}

static bool has_displaced_band(const batch *self, const batch_frame *frame)
{
    const band rows = worst_band(self, frame);
    if (rows.first == rows.end)
        return false;
    const match in_place = match_of(self, frame, rows, true);
    const match rest = match_of(self, frame, rows, false);
    const float min_correlation = limits.matching_share * correlation(rest);
    if (in_place.cells < limits.min_texture_cells || rest.cells < limits.min_texture_cells ||
        correlation(in_place) >= min_correlation || sigmas_over(rest, 0) < limits.chance_sigmas ||
        sigmas_over(in_place, correlation(rest)) > -limits.mismatch_sigmas)
        return false;
    return usually_matches(self, frame, rows) &&
           matches_elsewhere(self, frame, rows, min_correlation) &&
           !moves_in_other_frames(self, frame, rows);
}

static void screen_batch(batch *self, lk_frame_summaries *summaries, const int *positions)
{
    const bool has_sky = lk_frame_summary_has_sky(&summaries->frames[positions[0]], summaries);
    const bool may_be_torn = lk_simd_best() == LK_SIMD_AVX2
                                 ? fill_batch_avx2(self, summaries, positions, has_sky)
                                 : fill_batch(self, summaries, positions, has_sky);
    for (int i = 0; may_be_torn && i < self->count; i++)
        if (has_displaced_band(self, &self->frames[i]))
            summaries->frames[positions[i]].reason = "torn";
}

/* Some frames, which are cut into `batches` of about equal length. */
typedef struct frame_list {
    lk_frame_summaries *summaries;
    const int *positions;
    int count, batches;
} frame_list;

static void screen_batches(void *context, int first_batch, int end_batch)
{
    const frame_list *list = context;
    batch self;
    self.grid = list->summaries->grid;
    for (int i = first_batch; i < end_batch; i++) {
        const int first = i * list->count / list->batches;
        self.count = (i + 1) * list->count / list->batches - first;
        screen_batch(&self, list->summaries, list->positions + first);
    }
}

/* Flaring frames show a different scene from the others, so the two kinds are tested apart. */
static void screen_frames(lk_frame_summaries *summaries, bool flaring)
{
    int positions[LK_MAX_FRAMES], count = 0;
    for (int i = 0; i < summaries->count; i++)
        if (summaries->frames[i].flaring == flaring)
            positions[count++] = i;
    frame_list list = {summaries, positions, count, LK_CEIL_DIV(count, BATCH)};
    if (count >= limits.min_batch_frames)
        lk_thread_pool_for_ranges(summaries->thread_pool, screen_batches, &list, list.batches);
}

void lk_mark_faint_tears(lk_frame_summaries *summaries)
{
    screen_frames(summaries, false);
    screen_frames(summaries, true);
}
