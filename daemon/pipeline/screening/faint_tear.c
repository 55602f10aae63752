/*
 * The textures of up to 16 consecutive frames are aligned to whole cells and summed. Each frame is
 * then correlated, row by row, with the sum of the others. It is torn if a band of rows fails to
 * match where the rest does, matches somewhere else, and matches in place in most other frames.
 */
#include "daemon/pipeline/screening/faint_tear.h"

#include <stdlib.h>

#include "kernels/cpu/simd.h"

enum {
    BATCH = 16,         /* frames; few enough that the scene does not change much among them */
    LEAST_BATCH = 4,    /* with fewer, nobody can say which frame is the odd one */
    MOTION_PIXELS = 24, /* how far the image is sought from where it was in the frame before */
    MARGIN = 8,         /* cells; how far it is followed from where it was in the first */
    SIDE = LK_GRID + 2 * MARGIN,
    BAND_REACH = 5,   /* cells; how far up or down a band is sought. Sideways it may be anywhere */
    LEAST_CELLS = 24, /* with texture, in a band and in the rest; a star has fewer */
};

static const float CLIP = 1.5f;       /* of the mean texture, so that no edge outweighs the rest */
static const float ALIGNED = 0.7f;    /* a correlation at which no better shift is sought */
static const float WHOLE = 0.95f;     /* one that two displaced rows of cells would not leave */
static const float MATCHING = 0.5f;   /* of the correlation of the rest of the frame */
static const float CHANCE_SIGMAS = 4; /* noise seldom gives it, even at the best of all shifts */

typedef struct shift {
    int down, across; /* in cells */
} shift;

/* The sums that make a correlation between a frame and the others. */
typedef struct match {
    float product, own, others, cells;
} match;

typedef struct band {
    int first, end; /* rows of cells */
} band;

typedef struct member {
    float texture[LK_GRID][LK_GRID]; /* from -1 to 1; 0 in the sky and where cells are missing */
    float energy;                    /* the sum of its squares */
    shift place;                     /* where it lies in the sum */
    match rows[LK_GRID];
} member;

typedef struct batch {
    lk_grid grid;
    int count;
    member members[BATCH];
    float sum[SIDE][SIDE];
} batch;

/* Keeps the cells that are lit and have only lit neighbours. A field stop's edge is no scene. */
static void keep_interior(float (*to)[LK_GRID], const lk_frame_summaries *looks,
                          const lk_frame_summary *look)
{
    const float(*cells)[LK_GRID] = look->survey->cells;
    const float limb = looks->black + (look->bottom + look->target) / 2;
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

/* The difference between the cells on either side. Each row of `cells` runs on into the next. */
LK_INLINE void take_texture(member *self, const float *cells)
{
    float *steps = (float *)&self->texture;
#pragma omp simd
    for (int i = 1; i < LK_GRID * LK_GRID - 1; i++) {
        const float step = cells[i + 1] - cells[i - 1];
        steps[i] = isnan(step) ? 0 : step;
    }
    for (int y = 0; y < LK_GRID; y++)
        steps[y * LK_GRID] = steps[y * LK_GRID + LK_GRID - 1] = 0;

    float total = 0, count = 0, energy = 0;
#pragma omp simd reduction(+ : total, count) simdlen(LK_GRID)
    for (int i = 0; i < LK_GRID * LK_GRID; i++) {
        total += fabsf(steps[i]);
        count += steps[i] != 0 ? 1.0f : 0.0f;
    }
    const float scale = total > 0 ? count / (CLIP * total) : 0;
#pragma omp simd reduction(+ : energy) simdlen(LK_GRID)
    for (int i = 0; i < LK_GRID * LK_GRID; i++) {
        const float floored = LK_MAX(scale * steps[i], -1.0f);
        steps[i] = LK_MIN(floored, 1.0f);
        energy += steps[i] * steps[i];
    }
    self->energy = energy;
}

LK_INLINE const float *sum_row(const batch *self, shift place, int y)
{
    return &self->sum[MARGIN + place.down + y][MARGIN + place.across];
}

/* With the sum so far, if the frame were put at that place. */
LK_INLINE float correlation_at(const batch *self, const member *frame, shift place)
{
    float products[LK_GRID] = {0}, squares[LK_GRID] = {0}, product = 0, energy = 0;
    for (int y = 0; y < self->grid.down; y++) {
        const float *sum = sum_row(self, place, y);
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

/* Sets the frame's place, near `last`, and returns its correlation there. */
LK_INLINE float align(const batch *self, member *frame, shift last)
{
    const lk_grid grid = self->grid;
    const int down = LK_CEIL_DIV(MOTION_PIXELS * grid.down, grid.rows);
    const int across = LK_CEIL_DIV(MOTION_PIXELS / LK_RUN_PIXELS * grid.across, grid.runs);
    frame->place = last;
    float highest = correlation_at(self, frame, last);
    if (highest >= ALIGNED)
        return highest;
    for (int y = LK_MAX(last.down - down, -MARGIN); y <= LK_MIN(last.down + down, MARGIN); y++) {
        for (int x = LK_MAX(last.across - across, -MARGIN);
             x <= LK_MIN(last.across + across, MARGIN); x++) {
            const float each = correlation_at(self, frame, (shift){y, x});
            if (each > highest) {
                highest = each;
                frame->place = (shift){y, x};
            }
        }
    }
    return highest;
}

/* Of a row of the frame with the same row of the sum, less the frame's own part in that. */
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

/* False if all frames match so well that none can have a displaced band. */
LK_INLINE bool fill_batch(batch *self, const lk_frame_summaries *looks, const int *places,
                          bool has_sky)
{
    memset(self->sum, 0, sizeof self->sum);
    self->members[0].place = (shift){0, 0};
    float lowest = 1;
    for (int i = 0; i < self->count; i++) {
        member *frame = &self->members[i];
        const lk_frame_summary *look = &looks->of[places[i]];
        float interior[LK_GRID][LK_GRID];
        if (has_sky)
            keep_interior(interior, looks, look);
        take_texture(frame,
                     has_sky ? (const float *)&interior : (const float *)&look->survey->cells);
        if (i > 0)
            lowest = fminf(lowest, align(self, frame, frame[-1].place));
        for (int y = 0; y < self->grid.down; y++) {
            float *sum = &self->sum[MARGIN + frame->place.down + y][MARGIN + frame->place.across];
#pragma omp simd
            for (int x = 0; x < LK_GRID; x++)
                sum[x] += frame->texture[y][x];
        }
    }
    if (lowest >= WHOLE)
        return false;
    for (member *frame = self->members; frame < self->members + self->count; frame++)
        for (int y = 0; y < self->grid.down; y++)
            frame->rows[y] = match_row(frame->texture[y], sum_row(self, frame->place, y));
    return true;
}

LK_TARGET_AVX2
static bool fill_batch_avx2(batch *self, const lk_frame_summaries *looks, const int *places,
                            bool has_sky)
{
    return fill_batch(self, looks, places, has_sky);
}

static match joined(match a, match b)
{
    return (match){a.product + b.product, a.own + b.own, a.others + b.others, a.cells + b.cells};
}

/* Of the rows in a band or, if not `inside`, of all the others. */
static match match_of(const batch *self, const member *frame, band rows, bool inside)
{
    match total = {0};
    for (int y = 0; y < self->grid.down; y++)
        if ((y >= rows.first && y < rows.end) == inside)
            total = joined(total, frame->rows[y]);
    return total;
}

static float correlation(match self)
{
    return self.own * self.others > 0 ? self.product / sqrtf(self.own * self.others) : 0;
}

/* By how many deviations a correlation exceeds `other`. Neighbouring differences share cells. */
static float sigmas_over(match self, float other)
{
    const float most = 0.95f; /* beyond which Fisher's transform would make much of nothing */
    return (atanhf(fminf(correlation(self), most)) - atanhf(fminf(other, most))) *
           sqrtf(self.cells / 1.5f);
}

/* The run of rows that falls furthest short of matching as well as the frame's better rows do. */
static band worst_band(const batch *self, const member *frame)
{
    const match all = match_of(self, frame, (band){0, 0}, false);
    match better = {0};
    for (int y = 0; y < self->grid.down; y++)
        if (frame->rows[y].product * all.others >= all.product * frame->rows[y].others)
            better = joined(better, frame->rows[y]);

    band worst = {0, 0};
    float shortfall = 0, most = 0;
    for (int y = 0, first = 0; y < self->grid.down; y++) {
        const match *row = &frame->rows[y];
        shortfall += MATCHING * better.product * row->others - row->product * better.others;
        if (shortfall <= 0) {
            shortfall = 0;
            first = y + 1;
        } else if (shortfall > most) {
            most = shortfall;
            worst = (band){first, y + 1};
        }
    }
    return worst;
}

/* Of a band that is moved, and wraps round sideways, with the sum of the other frames. */
static match match_moved(const batch *self, const member *frame, band rows, shift by)
{
    const int across = self->grid.across, turn = (by.across + across) % across;
    match total = {0};
    for (int y = LK_MAX(rows.first + by.down, 0); y < LK_MIN(rows.end + by.down, self->grid.down);
         y++) {
        const float *from = frame->texture[y - by.down], *sum = sum_row(self, frame->place, y);
        float moved[LK_GRID] = {0}, with_moved[LK_GRID];
        memcpy(moved + turn, from, (across - turn) * sizeof *from);
        memcpy(moved, from + across - turn, turn * sizeof *from);
        for (int x = 0; x < LK_GRID; x++)
            with_moved[x] = sum[x] - frame->texture[y][x] + moved[x];
        total = joined(total, match_row(moved, with_moved));
    }
    return total;
}

/* The shift that suits a band best: of those that the air could give it, or of all `far` ones. */
static shift best_shift(const batch *self, const member *frame, band rows, bool far)
{
    const int half = self->grid.across / 2, most_down = far ? BAND_REACH : 1;
    shift best = {0, 0};
    float highest = 0;
    for (int down = -most_down; down <= most_down; down++) {
        const int reach = far && down == 0 ? half : LK_MIN(most_down, half);
        for (int across = -reach; across <= reach; across++) {
            if (far && abs(down) <= 1 && abs(across) <= 1)
                continue;
            const match each = match_moved(self, frame, rows, (shift){down, across});
            if (each.cells >= LEAST_CELLS && sigmas_over(each, 0) > highest) {
                highest = sigmas_over(each, 0);
                best = (shift){down, across};
            }
        }
    }
    return best;
}

/* Whether the band matches far better at some shift that does not suit the rest, as a limb's may.
 */
static bool matches_elsewhere(const batch *self, const member *frame, band rows, float least)
{
    const shift near = best_shift(self, frame, rows, false);
    const shift far = best_shift(self, frame, rows, true);
    const match moved = match_moved(self, frame, rows, far);
    const match rest = joined(match_moved(self, frame, (band){0, rows.first}, far),
                              match_moved(self, frame, (band){rows.end, self->grid.down}, far));
    const float unmoved = fmaxf(correlation(match_moved(self, frame, rows, near)), 0);
    return correlation(moved) >= least && sigmas_over(moved, unmoved) >= CHANCE_SIGMAS &&
           correlation(rest) < MATCHING * correlation(moved);
}

/* Rows that show only what is fixed on the sensor fail to match whenever the image moves. */
static bool usually_matches(const batch *self, const member *frame, band rows)
{
    int failures = 0;
    for (const member *other = self->members; other < self->members + self->count; other++)
        failures +=
            other != frame && correlation(match_of(self, other, rows, true)) <
                                  MATCHING * correlation(match_of(self, other, rows, false));
    return 3 * failures < self->count;
}

/* Whether the band moves against the rest in other frames too, as a scene does against fringes. */
static bool moves_by_itself(const batch *self, const member *frame, band rows)
{
    int moved = 0;
    for (const member *other = self->members; other < self->members + self->count; other++) {
        const match near = match_moved(self, other, rows, best_shift(self, other, rows, false));
        const float in_place = correlation(match_of(self, other, rows, true));
        moved += other != frame && sigmas_over(near, fmaxf(in_place, 0)) >= 0.75f * CHANCE_SIGMAS;
    }
    return moved >= 2;
}

static bool has_displaced_band(const batch *self, const member *frame)
{
    const band rows = worst_band(self, frame);
    if (rows.first == rows.end)
        return false;
    const match in_place = match_of(self, frame, rows, true);
    const match rest = match_of(self, frame, rows, false);
    const float least = MATCHING * correlation(rest);
    if (in_place.cells < LEAST_CELLS || rest.cells < LEAST_CELLS ||
        correlation(in_place) >= least || sigmas_over(rest, 0) < CHANCE_SIGMAS ||
        sigmas_over(in_place, correlation(rest)) > -CHANCE_SIGMAS / 2)
        return false;
    return usually_matches(self, frame, rows) && matches_elsewhere(self, frame, rows, least) &&
           !moves_by_itself(self, frame, rows);
}

static void judge_batch(batch *self, lk_frame_summaries *looks, const int *places)
{
    const bool has_sky = lk_frame_summary_has_sky(&looks->of[places[0]], looks);
    const bool in_doubt = lk_simd_best() == LK_SIMD_AVX2
                              ? fill_batch_avx2(self, looks, places, has_sky)
                              : fill_batch(self, looks, places, has_sky);
    for (int i = 0; in_doubt && i < self->count; i++)
        if (has_displaced_band(self, &self->members[i]))
            looks->of[places[i]].fault = "torn";
}

/* Frames with a flare are another scene than those without. */
static void judge_frames(lk_frame_summaries *looks, bool flaring)
{
    int places[LK_MAX_FRAMES], count = 0;
    for (int i = 0; i < looks->count; i++)
        if (looks->of[i].flaring == flaring)
            places[count++] = i;
    if (count < LEAST_BATCH)
        return;
    batch self;
    self.grid = looks->grid;
    const int batches = LK_CEIL_DIV(count, BATCH);
    for (int i = 0; i < batches; i++) {
        const int first = i * count / batches;
        self.count = (i + 1) * count / batches - first;
        judge_batch(&self, looks, places + first);
    }
}

void lk_find_displaced_bands(lk_frame_summaries *looks)
{
    judge_frames(looks, false);
    judge_frames(looks, true);
}
