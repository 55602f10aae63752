/*
 * The screening rule for frames that are off target.
 *
 * Each frame is reduced to a signature of bit masks, with one bit for each cell: where it is lit,
 * where it is dark, and where it is brighter than its surroundings. Two signatures agree if
 * ordinary image motion explains their difference. The target is followed outwards in time from a
 * typical frame, so it may drift any distance.
 */
#include "daemon/pipeline/screening/rules.h"

#include <stdlib.h>

#include "kernels/cpu/simd.h"

enum {
    /* Ordinary motion moves the image by up to this many cells of a full grid. */
    REACH = LK_GRID / 8,
    SURROUND = 3, /* A cell's surroundings reach this many cells to each side. */
    /* These frames choose where to start, and show whether there is a texture. */
    SAMPLED_FRAMES = 8,
    RECENT = 4,   /* A frame is compared with this many of the latest frames on target. */
    BLOCK = 1024, /* The signatures of this many frames are made together, in parallel. */
};

static const struct {
    /* Ordinary motion is at least this, since the air moves a small image just as far. */
    int min_reach_cells;
    /*
     * A cell is lit above `lit_level` times the target's level, and dark below `dark_level` times
     * it. The gap keeps noise from turning one into the other.
     */
    float lit_level, dark_level;
    /* A frame that has lost more of the lit cells than this is off target. */
    double max_lost_share;
    /*
     * The frames on target must have this much of the light of the others, or it is unclear which
     * is the target.
     */
    int min_majority_percent;

    int min_texture_side_cells; /* Texture is not used in a smaller grid. */
    /* A texture's height must be this many times a cell's noise: twice what noise gives. */
    float min_texture_sigmas;
    /* A texture over this many times the median height is not used. It may be a cloud's edge. */
    float max_texture_ratio;
    /* The search for the shift between neighbouring frames stops at this similarity. */
    float good_similarity;
    /* This quantile of the neighbours' similarities leaves out pairs with a broken frame. */
    float similarity_quantile;
    /* Texture is used only if neighbouring frames are this similar. */
    float min_neighbour_similarity;
    /* A frame shows another scene below this share of the neighbours' similarity. */
    float other_scene_share;
} limits = {
    .min_reach_cells = 3,
    .lit_level = 0.8f,
    .dark_level = 0.4f,
    .max_lost_share = 0.125,
    .min_majority_percent = 110,
    .min_texture_side_cells = 24,
    .min_texture_sigmas = 0.5f,
    .max_texture_ratio = 1.4f,
    .good_similarity = 0.8f,
    .similarity_quantile = 0.75f,
    .min_neighbour_similarity = 0.5f,
    .other_scene_share = 0.45f,
};

/* Each word is a column of cells, with a bit for each row. */
typedef struct mask {
    uint32_t at[LK_GRID];
} mask;

typedef struct signature {
    mask lit, dark;
    /* Cells within ordinary motion of one that is not dark, and of one that is. */
    mask near_light, near_dark;
    mask texture; /* Cells that are brighter than their surroundings. */
    int lit_cells;
    float texture_height; /* The texture's mean height, as a share of the frame's `mean`. */
    bool noisy;           /* Noise may have made the texture. */
    bool flaring;
} signature;

typedef struct search {
    lk_frame_summaries *summaries;
    lk_median_levels medians;
    /* Less similar textures are of different scenes; -1 if textures are of no use. */
    float min_similarity;
    float max_texture_height;
} search;

/* Baseline x86-64 has no population count instruction, and this form at least vectorises. */
static inline int count_bits(uint32_t word)
{
    word -= word >> 1 & 0x55555555;
    word = (word & 0x33333333) + (word >> 2 & 0x33333333);
    word = (word + (word >> 4)) & 0x0f0f0f0f;
    word += word >> 8;
    return (int)((word + (word >> 16)) & 0x3f);
}

/* Returns the reach of ordinary motion along a side of `cells` cells. */
static int reach_along(int cells)
{
    return LK_MAX(LK_CEIL_DIV(cells * REACH, LK_GRID), limits.min_reach_cells);
}

LK_INLINE mask dilate(const mask *from, lk_grid grid)
{
    uint32_t padded[LK_GRID + 2 * REACH] = {0};
    uint32_t *columns = padded + REACH;
    for (int step = 0; step <= reach_along(grid.down); step++)
        for (int x = 0; x < LK_GRID; x++)
            columns[x] |= from->at[x] << step | from->at[x] >> step;
    mask to = {{0}};
    for (int step = 0; step <= reach_along(grid.across); step++)
        for (int x = 0; x < LK_GRID; x++)
            to.at[x] |= columns[x - step] | columns[x + step];
    return to;
}

/* Returns `bit` or 0, without a branch, so that loops vectorise. */
static uint32_t bit_if(bool wanted, uint32_t bit)
{
    return -(uint32_t)wanted & bit;
}

LK_INLINE void fill_light_masks(const search *self, const lk_frame_summary *frame, signature *out)
{
    const lk_grid grid = self->summaries->grid;
    const float level = LK_MIN(self->medians.bright_mean, frame->bright_mean);
    /* A level within the noise around zero is not light. */
    if (level * level <= frame->variance || self->medians.dark_mean < -limits.dark_level * level)
        return;
    const float sky = lk_median_levels_have_sky(&self->medians)
                          ? fmaxf(fminf(self->medians.dark_mean, frame->dark_mean), 0)
                          : 0;
    const float lit = self->summaries->black + sky + limits.lit_level * (level - sky);
    const float dark = self->summaries->black + sky + limits.dark_level * (level - sky);
    mask not_dark = {{0}};
    for (int y = 0; y < grid.down; y++) {
        const uint32_t bit = 1U << y;
#pragma omp simd
        for (int x = 0; x < LK_GRID; x++) {
            const float cell = frame->stats->cells[y][x];
            out->lit.at[x] |= bit_if(cell > lit, bit);
            out->dark.at[x] |= bit_if(cell < dark, bit);
            not_dark.at[x] |= bit_if(cell >= dark, bit);
        }
    }
    out->near_light = dilate(&not_dark, grid);
    out->near_dark = dilate(&out->dark, grid);
    for (int x = 0; x < LK_GRID; x++)
        out->lit_cells += count_bits(out->lit.at[x]);
}

/*
 * The texture is the mean of 3 x 3 cells less the mean of 7 x 7. Its sign does not change with
 * cloud, or with motion within a cell.
 */
LK_INLINE void fill_texture(const search *self, const lk_frame_summary *frame, signature *out)
{
    enum { INNER = LK_GRID - 2 * SURROUND, WIDE = 2 * SURROUND + 1 };
    const lk_grid grid = self->summaries->grid;
    const float(*cells)[LK_GRID] = frame->stats->cells;
    const int rows = grid.down - 2 * SURROUND;

    /*
     * These are sums down the columns. The loop below runs past the end of each row into the next,
     * and the excess is dropped afterwards.
     */
    float near[(INNER + 1) * LK_GRID], wide[(INNER + 1) * LK_GRID];
    for (int y = 0; y < rows; y++) {
        for (int x = 0; x < LK_GRID; x++) {
            const int at = y * LK_GRID + x;
            near[at] = cells[y + 2][x] + cells[y + 3][x] + cells[y + 4][x];
            wide[at] = near[at] + cells[y][x] + cells[y + 1][x] + cells[y + 5][x] + cells[y + 6][x];
        }
    }
    for (int x = 0; x < WIDE; x++)
        near[rows * LK_GRID + x] = wide[rows * LK_GRID + x] = 0;

    float heights[LK_GRID] = {0};
    mask texture = {{0}};
    for (int y = 0; y < rows; y++) {
#pragma omp simd
        for (int x = 0; x < LK_GRID; x++) {
            const int at = y * LK_GRID + x;
            float around = wide[at];
#pragma GCC unroll 6
            for (int i = 1; i < WIDE; i++)
                around += wide[at + i];
            const float height = (near[at + 2] + near[at + 3] + near[at + 4]) * (1.0f / 9) -
                                 around * (1.0f / (WIDE * WIDE));
            texture.at[x] |= bit_if(height > 0, 1U << y);
            heights[x] += LK_MAX(fabsf(height), 0); /* LK_MAX turns NaN into 0. */
        }
    }
    memcpy(out->texture.at, texture.at, INNER * sizeof texture.at[0]);
    float texture_height = 0;
    for (int x = 0; x < INNER; x++)
        texture_height += heights[x];
    texture_height /= (float)(rows * (grid.across - 2 * SURROUND));
    out->texture_height = texture_height / fabsf(frame->mean);
    out->noisy =
        texture_height < limits.min_texture_sigmas * lk_frame_summary_cell_noise(frame, grid);
}

static bool is_large_enough_for_texture(lk_grid grid)
{
    return LK_MIN(grid.down, grid.across) >= limits.min_texture_side_cells;
}

LK_INLINE signature make_signature(const search *self, int position)
{
    const lk_frame_summary *frame = &self->summaries->frames[position];
    signature out = {.flaring = frame->flaring};
    fill_light_masks(self, frame, &out);
    if (is_large_enough_for_texture(self->summaries->grid))
        fill_texture(self, frame, &out);
    return out;
}

LK_TARGET_AVX2
static signature make_signature_avx2(const search *self, int position)
{
    return make_signature(self, position);
}

static signature signature_of(const search *self, int position)
{
    return lk_simd_best() == LK_SIMD_AVX2 ? make_signature_avx2(self, position)
                                          : make_signature(self, position);
}

/* Returns whether more of what is lit in `a` is dark in `b` than ordinary motion explains. */
static bool has_lost_light(const signature *a, const signature *b)
{
    int lost = 0;
    for (int x = 0; x < LK_GRID; x++)
        lost +=
            count_bits(a->lit.at[x] & b->dark.at[x] & ~(a->near_dark.at[x] & b->near_light.at[x]));
    return lost > limits.max_lost_share * a->lit_cells;
}

/* Returns two textures' similarity, from -1 to 1, with one moved by `down` and `across` cells. */
static float similarity_at(const mask *a, const mask *b, lk_grid grid, int down, int across)
{
    const int rows = grid.down - 2 * SURROUND - abs(down);
    const int cols = grid.across - 2 * SURROUND - abs(across);
    const uint32_t *from = a->at + LK_MAX(across, 0), *to = b->at + LK_MAX(-across, 0);
    int differ = 0;
    for (int x = 0; x < cols; x++)
        differ += count_bits((from[x] >> LK_MAX(down, 0) ^ to[x] >> LK_MAX(-down, 0)) &
                             ((1U << rows) - 1));
    return 1 - 2 * (float)differ / (float)(rows * cols);
}

/* Returns the best similarity over ordinary motions, from the smallest up. It stops at `enough`. */
static float similarity(const signature *a, const signature *b, lk_grid grid, float enough)
{
    float best = -1;
    for (int far = 0; far <= REACH && best < enough; far++)
        for (int down = -far; down <= far; down++)
            for (int across = -far; across <= far; across += abs(down) == far ? 1 : 2 * far)
                best = fmaxf(best, similarity_at(&a->texture, &b->texture, grid, down, across));
    return best;
}

/* Noise, a flare or the edge of a cloud may hide a texture that is there. */
static bool shows_texture(const search *self, const signature *one)
{
    return !one->noisy && !one->flaring && one->texture_height <= self->max_texture_height;
}

/* A flare may light up a sunspot or the sky, so a frame without it has not lost that light. */
static bool agree_in_light(const search *self, const signature *known, const signature *other)
{
    const bool lost = has_lost_light(known, other), gained = has_lost_light(other, known);
    if (lost == gained)
        return !lost;
    return gained ? other->flaring : known->flaring && lk_median_levels_have_sky(&self->medians);
}

typedef enum agreement { DISAGREE, UNSURE, AGREE } agreement;

static agreement compare(const search *self, const signature *known, const signature *other)
{
    if (!agree_in_light(self, known, other))
        return DISAGREE;
    const float threshold = self->min_similarity;
    if (threshold < 0 || similarity(known, other, self->summaries->grid, threshold) >= threshold)
        return other->flaring ? UNSURE : AGREE;
    return shows_texture(self, known) && shows_texture(self, other) ? DISAGREE : UNSURE;
}

/* Learns from pairs of neighbouring frames how similar two views of the scene are. */
static void learn_texture(search *self, const signature *sample, const int *positions, int count)
{
    float similarities[SAMPLED_FRAMES], heights[SAMPLED_FRAMES];
    self->min_similarity = -1;
    if (!is_large_enough_for_texture(self->summaries->grid))
        return;
    for (int i = 0; i < count; i++) {
        const signature next = signature_of(self, positions[i] > 0 ? positions[i] - 1 : 1);
        similarities[i] =
            similarity(&sample[i], &next, self->summaries->grid, limits.good_similarity);
        heights[i] = sample[i].texture_height;
    }
    const float typical = lk_quantile(similarities, count, limits.similarity_quantile);
    if (typical >= limits.min_neighbour_similarity)
        self->min_similarity = limits.other_scene_share * typical;
    self->max_texture_height = limits.max_texture_ratio * lk_quantile(heights, count, 0.5f);
}

/*
 * Returns the element of `sample` that agrees with the most others. A tie goes to the one with more
 * lit cells.
 */
static int choose_start(const search *self, const signature *sample, int count)
{
    int votes[SAMPLED_FRAMES] = {0}, best = 0;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++) {
            const bool agreed = compare(self, &sample[i], &sample[j]) == AGREE &&
                                compare(self, &sample[j], &sample[i]) == AGREE;
            votes[i] += agreed;
            votes[j] += agreed;
        }
    }
    for (int i = 1; i < count; i++)
        if (votes[i] > votes[best] ||
            (votes[i] == votes[best] && sample[i].lit_cells > sample[best].lit_cells))
            best = i;
    return best;
}

/* The lit cells of all frames that are on target, and of all that are off target. */
typedef struct light_totals {
    int on, off;
} light_totals;

/* The signatures of the frames from position `first` on, in the direction of `step`. */
typedef struct signature_block {
    const search *search;
    int first, step;
    signature at[BLOCK];
} signature_block;

static void fill_signatures(void *context, int first, int end)
{
    signature_block *block = context;
    for (int i = first; i < end; i++)
        block->at[i] = signature_of(block->search, block->first + i * block->step);
}

/* Tests the frames from `position` to one end of the burst, in the direction of `step`. */
static void follow_target(const search *self, const signature *start, int position, int step,
                          light_totals *light)
{
    signature recent[RECENT + 1] = {*start};
    signature_block block;
    block.search = self;
    block.step = step;
    const int count = step > 0 ? self->summaries->count - 1 - position : position;
    for (int i = 0, seen = 0; i < count; i++) {
        position += step;
        if (i % BLOCK == 0) {
            block.first = position;
            lk_thread_pool_for_ranges(self->summaries->thread_pool, fill_signatures, &block,
                                      LK_MIN(count - i, BLOCK));
        }
        const signature *next = &block.at[i % BLOCK];
        agreement best = DISAGREE;
        for (int age = 0; age < LK_MIN(seen, RECENT) && best != AGREE; age++) {
            const agreement each = compare(self, &recent[1 + (seen - 1 - age) % RECENT], next);
            best = LK_MAX(best, each);
        }
        if (best != AGREE) {
            const agreement each = compare(self, start, next);
            best = LK_MAX(best, each);
        }
        if (best == AGREE)
            recent[1 + seen++ % RECENT] = *next;
        if (best == DISAGREE)
            self->summaries->frames[position].reason = LK_OFF_TARGET;
        *(best == DISAGREE ? &light->off : &light->on) += 1 + next->lit_cells;
    }
}

void lk_mark_off_target(lk_frame_summaries *summaries)
{
    search self = {.summaries = summaries, .medians = lk_median_levels_of(summaries)};
    int positions[SAMPLED_FRAMES];
    signature sample[SAMPLED_FRAMES] = {0};
    const int count = lk_frame_summaries_sample_unflared(summaries, SAMPLED_FRAMES, positions);
    for (int i = 0; i < count; i++)
        sample[i] = signature_of(&self, positions[i]);
    learn_texture(&self, sample, positions, count);

    const int start = choose_start(&self, sample, count);
    light_totals light = {1 + sample[start].lit_cells, 0};
    follow_target(&self, &sample[start], positions[start], 1, &light);
    follow_target(&self, &sample[start], positions[start], -1, &light);

    /* Without a clear majority, the rule cannot tell which scene is the target. */
    if (100 * light.on < limits.min_majority_percent * light.off)
        for (int i = 0; i < summaries->count; i++)
            summaries->frames[i].reason = NULL;
}
