/*
 * A frame is sketched as bits, one to a cell: where it is lit, where it is dark, and where it is
 * brighter than its surroundings. Two sketches agree if an ordinary motion explains the
 * difference. The target is followed outwards from a central frame, so it may drift any way.
 */
#include "daemon/pipeline/screening/off_target.h"

#include <stdlib.h>

#include "kernels/cpu/simd.h"

enum {
    REACH = LK_GRID / 8, /* of ordinary motion, in cells */
    LEAST_REACH = 3,
    SURROUND = 3, /* cells on each side of one, that make its surroundings */
    LEAST_TEXTURED_SIDE = 24,
    PANEL = 8,  /* frames that choose where to start, and say whether there is any texture */
    RECENT = 4, /* frames on target that a newcomer is held against */
};

static const float LIT = 0.8f, DARK = 0.4f;  /* of the target's level */
static const float LEAST_LIKENESS = 0.5f;    /* of neighbours, for texture to count at all */
static const float STRANGE_LIKENESS = 0.45f; /* as a share of theirs */

/* A word to a column of cells, and a bit to a row. */
typedef struct mask {
    uint32_t at[LK_GRID];
} mask;

typedef struct sketch {
    mask lit, dark, near_light, near_dark, texture;
    int lit_cells;
    float relief; /* the texture's height, as a share of the frame's light */
    bool noisy;   /* noise might have made it */
    bool flared;
} sketch;

typedef struct search {
    lk_frame_summaries *looks;
    lk_usual usual;
    float least_likeness; /* of the same scene; -1 if texture tells nothing */
    float most_relief;
} search;

/* Without the instruction, which baseline x86-64 lacks, this at least vectorises. */
static inline int count_bits(uint32_t word)
{
    word -= word >> 1 & 0x55555555;
    word = (word & 0x33333333) + (word >> 2 & 0x33333333);
    word = (word + (word >> 4)) & 0x0f0f0f0f;
    word += word >> 8;
    return (int)((word + (word >> 16)) & 0x3f);
}

/* The air moves an image no less for its being small. */
static int reach_along(int cells)
{
    return LK_MAX(LK_CEIL_DIV(cells * REACH, LK_GRID), LEAST_REACH);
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

/* In a form that vectorises. */
static uint32_t bit_if(bool wanted, uint32_t bit)
{
    return -(uint32_t)wanted & bit;
}

LK_INLINE void sketch_light(const search *self, const lk_frame_summary *look, sketch *out)
{
    const lk_grid grid = self->looks->grid;
    const float level = LK_MIN(self->usual.top, look->top);
    /* Noise about zero is not light. */
    if (level * level <= look->variance || self->usual.bottom < -DARK * level)
        return;
    const float sky =
        lk_usual_has_sky(&self->usual) ? fmaxf(fminf(self->usual.bottom, look->bottom), 0) : 0;
    const float lit = self->looks->black + sky + LIT * (level - sky);
    const float dark = self->looks->black + sky + DARK * (level - sky);
    mask not_dark = {{0}};
    for (int y = 0; y < grid.down; y++) {
        const uint32_t bit = 1U << y;
#pragma omp simd
        for (int x = 0; x < LK_GRID; x++) {
            const float cell = look->survey->cells[y][x];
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

/* The mean of 3 x 3 cells less that of 7 x 7: blind to cloud, and to motion within a cell. */
LK_INLINE void sketch_texture(const search *self, const lk_frame_summary *look, sketch *out)
{
    enum { INNER = LK_GRID - 2 * SURROUND, WIDE = 2 * SURROUND + 1 };
    const lk_grid grid = self->looks->grid;
    const float(*cells)[LK_GRID] = look->survey->cells;
    const int rows = grid.down - 2 * SURROUND;

    /* Sums down the columns. A row is worked out whole, running on into the next, and then cut. */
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
            heights[x] += LK_MAX(fabsf(height), 0); /* which leaves out NaN */
        }
    }
    memcpy(out->texture.at, texture.at, INNER * sizeof texture.at[0]);
    float relief = 0;
    for (int x = 0; x < INNER; x++)
        relief += heights[x];
    relief /= (float)(rows * (grid.across - 2 * SURROUND));
    out->relief = relief / fabsf(look->mean);
    out->noisy =
        relief < 0.5f * lk_frame_summary_cell_noise(look, grid); /* twice what noise gives */
}

static bool has_room_for_texture(lk_grid grid)
{
    return LK_MIN(grid.down, grid.across) >= LEAST_TEXTURED_SIDE;
}

LK_INLINE sketch draw_sketch(const search *self, int place)
{
    const lk_frame_summary *look = &self->looks->of[place];
    sketch out = {.flared = look->flaring};
    sketch_light(self, look, &out);
    if (has_room_for_texture(self->looks->grid))
        sketch_texture(self, look, &out);
    return out;
}

LK_TARGET_AVX2
static sketch draw_sketch_avx2(const search *self, int place)
{
    return draw_sketch(self, place);
}

static sketch sketch_of(const search *self, int place)
{
    return lk_simd_best() == LK_SIMD_AVX2 ? draw_sketch_avx2(self, place)
                                          : draw_sketch(self, place);
}

/* Whether much of what is lit in `a` is dark in `b`, where no ordinary motion would make it so. */
static bool has_lost_light(const sketch *a, const sketch *b)
{
    int lost = 0;
    for (int x = 0; x < LK_GRID; x++)
        lost +=
            count_bits(a->lit.at[x] & b->dark.at[x] & ~(a->near_dark.at[x] & b->near_light.at[x]));
    return 8 * lost > a->lit_cells;
}

/* From -1 to 1, of the textures' overlap when one is moved by that many cells. */
static float likeness_at(const mask *a, const mask *b, lk_grid grid, int down, int across)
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

/* The best over ordinary motions, smallest first, or the first that is `enough`. */
static float likeness(const sketch *a, const sketch *b, lk_grid grid, float enough)
{
    float best = -1;
    for (int far = 0; far <= REACH && best < enough; far++)
        for (int down = -far; down <= far; down++)
            for (int across = -far; across <= far; across += abs(down) == far ? 1 : 2 * far)
                best = fmaxf(best, likeness_at(&a->texture, &b->texture, grid, down, across));
    return best;
}

/* Noise, a flare or the edge of a cloud may hide a texture that is there. */
static bool shows_texture(const search *self, const sketch *one)
{
    return !one->noisy && !one->flared && one->relief <= self->most_relief;
}

/* A flare may light a spot or the sky, and a frame without it has not lost the sky. */
static bool agree_in_light(const search *self, const sketch *known, const sketch *other)
{
    const bool lost = has_lost_light(known, other), gained = has_lost_light(other, known);
    if (lost == gained)
        return !lost;
    return gained ? other->flared : known->flared && lk_usual_has_sky(&self->usual);
}

typedef enum accord { DISAGREE, UNSURE, AGREE } accord;

static accord compare(const search *self, const sketch *known, const sketch *other)
{
    if (!agree_in_light(self, known, other))
        return DISAGREE;
    const float least = self->least_likeness;
    if (least < 0 || likeness(known, other, self->looks->grid, least) >= least)
        return other->flared ? UNSURE : AGREE;
    return shows_texture(self, known) && shows_texture(self, other) ? DISAGREE : UNSURE;
}

/* Learns from pairs of neighbours how alike two views of the scene are. */
static void learn_texture(search *self, const sketch *panel, const int *places, int count)
{
    float likenesses[PANEL], reliefs[PANEL];
    self->least_likeness = -1;
    if (!has_room_for_texture(self->looks->grid))
        return;
    for (int i = 0; i < count; i++) {
        const sketch next = sketch_of(self, places[i] > 0 ? places[i] - 1 : 1);
        likenesses[i] = likeness(&panel[i], &next, self->looks->grid, 0.8f);
        reliefs[i] = panel[i].relief;
    }
    const float usual = lk_quantile(likenesses, count, 0.75f);
    if (usual >= LEAST_LIKENESS)
        self->least_likeness = STRANGE_LIKENESS * usual;
    self->most_relief = 1.4f * lk_quantile(reliefs, count, 0.5f);
}

/* The member of the panel that most others agree with; of two such, the one with more light. */
static int choose_start(const search *self, const sketch *panel, int count)
{
    int votes[PANEL] = {0}, best = 0;
    for (int i = 0; i < count; i++) {
        for (int j = 0; j < i; j++) {
            const bool agreed = compare(self, &panel[i], &panel[j]) == AGREE &&
                                compare(self, &panel[j], &panel[i]) == AGREE;
            votes[i] += agreed;
            votes[j] += agreed;
        }
    }
    for (int i = 1; i < count; i++)
        if (votes[i] > votes[best] ||
            (votes[i] == votes[best] && panel[i].lit_cells > panel[best].lit_cells))
            best = i;
    return best;
}

/* The light in the frames that are on target, and in the others, in cells. */
typedef struct balance {
    int on, off;
} balance;

static void follow(const search *self, const sketch *start, int place, int step, balance *light)
{
    sketch recent[RECENT + 1] = {*start};
    int seen = 0;
    for (place += step; place >= 0 && place < self->looks->count; place += step) {
        const sketch next = sketch_of(self, place);
        accord best = DISAGREE;
        for (int age = 0; age < LK_MIN(seen, RECENT) && best != AGREE; age++) {
            const accord each = compare(self, &recent[1 + (seen - 1 - age) % RECENT], &next);
            best = LK_MAX(best, each);
        }
        if (best != AGREE) {
            const accord each = compare(self, start, &next);
            best = LK_MAX(best, each);
        }
        if (best == AGREE)
            recent[1 + seen++ % RECENT] = next;
        if (best == DISAGREE)
            self->looks->of[place].fault = LK_OFF_TARGET;
        *(best == DISAGREE ? &light->off : &light->on) += 1 + next.lit_cells;
    }
}

void lk_find_off_target(lk_frame_summaries *looks)
{
    search self = {.looks = looks, .usual = lk_frame_summaries_usual(looks)};
    int places[PANEL];
    sketch panel[PANEL] = {0};
    const int count = lk_frame_summaries_sample_quiet(looks, PANEL, places);
    for (int i = 0; i < count; i++)
        panel[i] = sketch_of(&self, places[i]);
    learn_texture(&self, panel, places, count);

    const int start = choose_start(&self, panel, count);
    balance light = {1 + panel[start].lit_cells, 0};
    follow(&self, &panel[start], places[start], 1, &light);
    follow(&self, &panel[start], places[start], -1, &light);

    /* Without a clear majority nobody can say which is the target. */
    if (10 * light.on < 11 * light.off)
        for (int i = 0; i < looks->count; i++)
            looks->of[i].fault = NULL;
}
