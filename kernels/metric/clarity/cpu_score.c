/* The scoring of a burst. Tiles are independent until the end, so a worker takes one whole. */
#include <string.h>

#include "kernels/cpu/workers.h"
#include "kernels/metric/clarity/burst.h"
#include "kernels/metric/clarity/cpu.h"

/* One tile in every member of a burst. */
typedef struct stack {
    const lk_clarity_cpu *state;
    const lk_clarity_layout *layout;
    int tile, members;
    lk_clarity_scoring *work;
    lk_clarity_spectrum sum;
    lk_clarity_span summed;
    lk_clarity_ring rings[LK_CLARITY_NO_RING + 1]; /* zeros, unless they are scored */
} stack;

static void *features_of(const stack *self, int member)
{
    const lk_clarity_records *records = &self->state->records;
    return (char *)records->first + records->frame_of[member] * records->pitch_bytes;
}

static lk_clarity_spectrum spectrum_of(const stack *self, int member)
{
    return lk_clarity_cpu_spectrum(self->state, features_of(self, member), self->tile);
}

static lk_clarity_record *record_of(const stack *self, int member)
{
    return (lk_clarity_record *)features_of(self, member) + self->tile;
}

static lk_complex at(lk_clarity_spectrum spectrum, int slot)
{
    return (lk_complex){spectrum.re[slot], spectrum.im[slot]};
}

static void put(lk_clarity_spectrum spectrum, int slot, lk_complex value)
{
    spectrum.re[slot] = value.re;
    spectrum.im[slot] = value.im;
}

static void clear(const stack *self, float *by_slot)
{
    memset(by_slot, 0, self->state->part_bytes);
}

static void add(lk_clarity_spectrum to, float factor, lk_clarity_spectrum from, int slots)
{
    for (int k = 0; k < slots; k++)
        put(to, k, lk_complex_add(at(to, k), factor, at(from, k)));
}

/* Gives each slot its ring's weight. */
static void spread_weights(const stack *self)
{
    for (int k = 0; k < self->state->scored_slots; k++)
        self->work->weight[k] = self->rings[self->state->ring[k]].weight;
}

/* Leaves the mean spectrum in `sum`. */
static void find_pattern(stack *self)
{
    const lk_clarity_layout *layout = self->layout;
    const int slots = self->state->slots;
    const float per_member = 1 / (float)self->members;
    float *restrict power = self->work->power;
    clear(self, self->sum.re);
    clear(self, self->sum.im);
    clear(self, power);
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_spectrum own = spectrum_of(self, i);
        add(self->sum, per_member, own, slots);
        for (int k = 0; k < slots; k++)
            power[k] += lk_complex_power(at(own, k)) * per_member;
    }
    lk_clarity_powers powers[LK_CLARITY_NO_RING + 1] = {0};
    for (int k = 0; k < slots; k++) {
        powers[self->state->ring[k]].of_frames += power[k];
        powers[self->state->ring[k]].of_mean += lk_complex_power(at(self->sum, k));
    }
    for (int ring = 0; ring <= layout->rings; ring++) {
        powers[ring].of_frames /= lk_clarity_ring_bins(layout, ring);
        powers[ring].of_mean /= lk_clarity_ring_bins(layout, ring);
    }
    for (int ring = 0; ring < layout->rings; ring++)
        self->rings[ring] = lk_clarity_ring_of(layout, powers, ring, self->members);
    spread_weights(self);
}

static void remove_pattern(stack *self)
{
    const int slots = self->state->scored_slots;
    find_pattern(self);
    for (int k = 0; k < slots; k++) {
        self->sum.re[k] *= self->rings[self->state->ring[k]].pattern;
        self->sum.im[k] *= self->rings[self->state->ring[k]].pattern;
    }
    for (int i = 0; i < self->members; i++)
        add(spectrum_of(self, i), -1, self->sum, slots);
}

/* Slides the sum on to a member's neighbours. Member 0 starts it anew. */
static lk_clarity_span slide_to(stack *self, int member, int reach)
{
    const lk_clarity_span span = lk_clarity_neighbours(member, self->members, reach);
    const int slots = self->state->scored_slots;
    if (member == 0) {
        clear(self, self->sum.re);
        clear(self, self->sum.im);
        self->summed = (lk_clarity_span){0, 0};
    }
    while (self->summed.end < span.end)
        add(self->sum, 1, spectrum_of(self, self->summed.end++), slots);
    while (self->summed.first < span.first)
        add(self->sum, -1, spectrum_of(self, self->summed.first++), slots);
    return span;
}

/* A column has fy = 0 in its middle, and not at its start, which negates every other row. */
static void correlate(const stack *self, lk_clarity_spectrum own)
{
    const lk_clarity_cpu *state = self->state;
    const int mesh = self->layout->mesh;
    const lk_clarity_spectrum sum = self->sum;
    lk_clarity_scoring *work = self->work;
    for (int fx = 1; fx <= state->last_fx; fx++) {
        const lk_clarity_column column = state->columns[fx];
        lk_complex *to = &work->columns[fx * mesh + mesh / 2 - column.reach];
        for (int i = 0, k = column.first; i <= 2 * column.reach; i++, k++)
            to[i] = lk_clarity_cross(at(own, k), at(sum, k), work->weight[k]);
    }
    fftwf_execute_dft(state->back_down, (fftwf_complex *)work->columns,
                      (fftwf_complex *)work->halfway);
    fftwf_execute_dft(state->back_across, (fftwf_complex *)work->halfway,
                      (fftwf_complex *)work->rows);
    for (int dy = -state->band; dy < state->band; dy++) {
        const int start = (dy < 0 ? dy + mesh : dy) * mesh;
        for (int i = start; i < start + mesh; i++)
            work->correlation[i] = work->rows[i].re * (dy % 2 ? -1.0F : 1.0F);
    }
}

/* Whether a point that is searched does. Few rows have one, and this vectorises. */
static bool rises_above(const float *row, int mesh, float best)
{
    const int search = lk_clarity_search(mesh);
    int higher = row[0] > best;
    for (int i = 0; i < search; i++)
        higher |= (int)(row[1 + i] > best) | (int)(row[mesh - search + i] > best);
    return higher;
}

static lk_clarity_move find_move(stack *self, int member, int pass)
{
    const int others = lk_clarity_others(slide_to(self, member, LK_CLARITY_FAR));
    correlate(self, spectrum_of(self, member));

    const float *correlation = self->work->correlation;
    const int mesh = self->layout->mesh, search = lk_clarity_search(mesh);
    int best_dy = 0, best_dx = 0;
    float best = correlation[0];
    for (int dy = -search; dy <= search; dy++) {
        if (!rises_above(&correlation[(dy < 0 ? dy + mesh : dy) * mesh], mesh, best))
            continue;
        for (int dx = -search; dx <= search; dx++) {
            const float height = lk_clarity_height(correlation, mesh, dy, dx);
            if (height > best) {
                best = height;
                best_dy = dy;
                best_dx = dx;
            }
        }
    }
    return lk_clarity_move_to(self->layout, correlation, best_dy, best_dx, pass, others);
}

static void undo_move(const stack *self, int member)
{
    const lk_clarity_cpu *state = self->state;
    const int side = self->layout->side;
    lk_clarity_record *record = record_of(self, member);
    float re[LK_CLARITY_SIDE], im[LK_CLARITY_SIDE];
    const lk_clarity_spectrum down = {re + side / 2, im + side / 2}; /* by fy */
    for (int fy = 0; fy <= state->columns[1].reach; fy++) {
        const lk_complex turn = lk_clarity_turn(fy, record->move.dy, side);
        put(down, -fy, (lk_complex){turn.re, -turn.im});
        put(down, fy, turn);
    }
    const lk_clarity_spectrum own = spectrum_of(self, member);
    for (int fx = 1; fx <= state->last_fx; fx++) {
        const lk_complex across = lk_clarity_turn(fx, record->move.dx, side);
        const lk_clarity_column column = state->columns[fx];
        for (int fy = -column.reach, k = column.first; fy <= column.reach; fy++, k++)
            put(own, k, lk_complex_times(at(own, k), lk_complex_times(at(down, fy), across)));
    }
    record->offset.dy += record->move.dy;
    record->offset.dx += record->move.dx;
}

static void reweigh(stack *self, int pass)
{
    const lk_clarity_layout *layout = self->layout;
    const int slots = self->state->scored_slots;
    const lk_clarity_spectrum sum = self->sum;
    const float per_member = 1 / (float)self->members;
    float *common = self->work->common, *power = self->work->power;
    clear(self, common);
    clear(self, power);
    for (int i = 0; i < self->members; i++) {
        const lk_clarity_spectrum own = spectrum_of(self, i);
        const float per_other = lk_clarity_per_other(slide_to(self, i, LK_CLARITY_FAR));
        for (int k = 0; k < slots; k++) {
            common[k] += lk_clarity_cross(at(own, k), at(sum, k), per_other).re * per_member;
            power[k] += lk_complex_power(at(own, k)) * per_member;
        }
    }
    double totals[LK_CLARITY_NO_RING + 1] = {0}, shares[LK_CLARITY_NO_RING + 1] = {0};
    for (int k = 0; k < slots; k++) {
        const int ring = self->state->ring[k];
        totals[ring] += common[k];
        shares[ring] += lk_clarity_share(&self->rings[ring], common[k], power[k]);
    }
    for (int ring = 0; ring < layout->rings; ring++) {
        const double bins = lk_clarity_ring_bins(layout, ring);
        lk_clarity_reweigh(layout, &self->rings[ring], ring, totals[ring] / bins,
                           shares[ring] / bins, self->members, pass);
    }
    spread_weights(self);
}

static float floor_of(const lk_clarity_cpu *state, lk_clarity_spectrum spectrum)
{
    double sum = 0;
    for (int k = state->scored_slots; k < state->slots; k++)
        sum += lk_complex_power(at(spectrum, k));
    return (float)(sum / (state->slots - state->scored_slots));
}

static void take_height(stack *self, int member)
{
    const lk_clarity_cpu *state = self->state;
    const int slots = state->scored_slots, members = self->members;
    const lk_clarity_spectrum own = spectrum_of(self, member), sum = self->sum;
    const float per_other = lk_clarity_per_other(slide_to(self, member, lk_clarity_near(members)));
    const float floor = floor_of(state, own), *weight = self->work->weight;
    float *part = self->work->common;
    for (int k = 0; k < slots; k++) {
        const lk_complex cross = lk_clarity_cross(at(own, k), at(sum, k), weight[k] * per_other);
        part[k] = lk_clarity_part(at(own, k), cross, weight[k], floor, members);
    }
    double peak = 0, control = 0, coherence = 0;
#pragma omp simd reduction(+ : peak, control) simdlen(4) /* the same order at every level */
    for (int k = 0; k < slots; k++) {
        peak += part[k];
        control += part[k] * state->sign[k];
    }
    for (int ring = 0; ring < self->layout->rings; ring++)
        coherence += self->rings[ring].coherence;

    double *figure = record_of(self, member)->figure;
    figure[LK_CLARITY_PEAK] = peak;
    figure[LK_CLARITY_CONTROL] = control;
    figure[LK_CLARITY_COHERENCE] = coherence;
}

static void score_tile(const lk_clarity_cpu *state, int tile, lk_clarity_scoring *work)
{
    stack self = {.state = state,
                  .layout = &state->layout,
                  .tile = tile,
                  .members = state->records.members,
                  .work = work,
                  .sum = {work->sum_re, work->sum_im}};
    memset(work->columns, 0, sizeof work->columns);
    memset(work->halfway, 0, sizeof work->halfway);
    remove_pattern(&self);
    for (int pass = 0; pass < LK_CLARITY_PASSES; pass++) {
        for (int i = 0; i < self.members; i++)
            record_of(&self, i)->move = find_move(&self, i, pass);
        for (int i = 0; i < self.members; i++)
            undo_move(&self, i);
        reweigh(&self, pass);
    }
    for (int i = 0; i < self.members; i++)
        take_height(&self, i);
}

static void score_tile_baseline(void *context, int tile, void *scratch)
{
    score_tile(context, tile, scratch);
}

LK_TARGET_AVX2_UNFUSED __attribute__((flatten)) static void score_tile_avx2(void *context, int tile,
                                                                            void *scratch)
{
    score_tile(context, tile, scratch);
}

void lk_clarity_cpu_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                          const bool *use, lk_scores *scores)
{
    static lk_part *const parts[LK_SIMD_LEVELS] = {score_tile_baseline, score_tile_avx2};
    lk_clarity_cpu *state = plan->state;
    state->records.first = features;
    state->records.pitch_bytes = plan->feature_bytes;
    state->records.frames = count;
    lk_clarity_enrol(&state->layout, &state->records, use);
    if (state->records.members > 0)
        lk_workers_share(lk_cpu_workers(backend), parts[lk_cpu_simd(backend)], state,
                         state->layout.tiles);
    lk_clarity_combine(&state->layout, &state->records, scores);
}
