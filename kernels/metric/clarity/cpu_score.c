/* The scoring of a burst. Tiles are independent until the end, so a worker takes one whole. */
#include <string.h>

#include "kernels/cpu/workers.h"
#include "kernels/metric/clarity/burst.h"
#include "kernels/metric/clarity/cpu.h"

typedef struct burst {
    const lk_clarity_cpu *state;
    void *features;
} burst;

/* One tile in every member of a burst. */
typedef struct stack {
    const lk_clarity_cpu *state;
    const lk_clarity_layout *layout;
    void *features;
    int tile, members;
    lk_clarity_scratch *work;
    lk_clarity_span summed; /* into the scratch's `sum` */
    lk_clarity_ring rings[LK_CLARITY_RINGS];
} stack;

static lk_complex *spectrum_of(const stack *self, int member)
{
    return lk_clarity_spectrum_of(self->layout, self->features,
                                  self->state->records.frame_of[member], self->tile);
}

static lk_clarity_record *record_of(const stack *self, int member)
{
    return lk_clarity_record_of(self->layout, self->features, self->state->records.frame_of[member],
                                self->tile);
}

static void add(lk_complex *restrict to, float factor, const lk_complex *restrict from, int count)
{
    for (int k = 0; k < count; k++)
        to[k] = lk_complex_add(to[k], factor, from[k]);
}

static float mean_power(const lk_clarity_layout *layout, const lk_complex *spectrum, int ring)
{
    const int first = layout->ring_start[ring], end = layout->ring_start[ring + 1];
    float sum = 0;
#pragma omp simd reduction(+ : sum) simdlen(4) /* the same order at every level of SIMD */
    for (int k = first; k < end; k++)
        sum += lk_complex_power(spectrum[k]);
    return sum / (float)(end - first);
}

static void remove_pattern(stack *self)
{
    const lk_clarity_layout *layout = self->layout;
    lk_clarity_powers powers[LK_CLARITY_RINGS] = {0};
    lk_complex *mean = self->work->sum;

    memset(mean, 0, layout->bin_count * sizeof *mean);
    for (int i = 0; i < self->members; i++) {
        add(mean, 1 / (float)self->members, spectrum_of(self, i), layout->bin_count);
        for (int ring = 0; ring <= layout->rings; ring++)
            powers[ring].of_frames +=
                (double)mean_power(layout, spectrum_of(self, i), ring) / self->members;
    }
    for (int ring = 0; ring <= layout->rings; ring++)
        powers[ring].of_mean = mean_power(layout, mean, ring);
    for (int ring = 0; ring < layout->rings; ring++)
        self->rings[ring] = lk_clarity_ring_of(layout, powers, ring, self->members);

    for (int i = 0; i < self->members; i++)
        for (int ring = 0; ring < layout->rings; ring++) {
            const int first = layout->ring_start[ring];
            add(spectrum_of(self, i) + first, -self->rings[ring].pattern, mean + first,
                lk_clarity_ring_bins(layout, ring));
        }
}

/* Slides the sum on to a member's neighbours. Member 0 starts it anew. */
static lk_clarity_span slide_to(stack *self, int member, int reach)
{
    const lk_clarity_span span = lk_clarity_neighbours(member, self->members, reach);
    const int bins = self->layout->scored_bins;
    lk_complex *sum = self->work->sum;
    if (member == 0) {
        memset(sum, 0, bins * sizeof *sum);
        self->summed = (lk_clarity_span){0, 0};
    }
    while (self->summed.end < span.end)
        add(sum, 1, spectrum_of(self, self->summed.end++), bins);
    while (self->summed.first < span.first)
        add(sum, -1, spectrum_of(self, self->summed.first++), bins);
    return span;
}

static lk_clarity_move find_peak(const lk_clarity_layout *layout, const float *correlation,
                                 int pass, int others)
{
    const int search = lk_clarity_search(layout->mesh);
    int best_dy = 0, best_dx = 0;
    float best = correlation[0];
    for (int dy = -search; dy <= search; dy++)
        for (int dx = -search; dx <= search; dx++) {
            const float height = lk_clarity_height(correlation, layout->mesh, dy, dx);
            if (height > best) {
                best = height;
                best_dy = dy;
                best_dx = dx;
            }
        }
    return lk_clarity_move_to(layout, correlation, best_dy, best_dx, pass, others);
}

static lk_clarity_move find_move(stack *self, int member, int pass)
{
    const lk_clarity_layout *layout = self->layout;
    const lk_complex *own = spectrum_of(self, member);
    const lk_clarity_span span = slide_to(self, member, LK_CLARITY_FAR);
    lk_clarity_scratch *work = self->work;

    /* Apart from the scattering, the arithmetic vectorises. */
    lk_complex *cross = work->spare;
    for (int ring = 0; ring < layout->rings; ring++) {
        const float weight = self->rings[ring].weight;
        for (int k = layout->ring_start[ring]; k < layout->ring_start[ring + 1]; k++)
            cross[k] = lk_clarity_cross(own[k], work->sum[k], weight);
    }
    memset(work->plane, 0, lk_clarity_plane_length(layout->mesh) * sizeof *work->plane);
    for (int k = 0; k < layout->scored_bins; k++)
        work->plane[self->state->on_mesh[k]] = cross[k];
    fftwf_execute_dft(self->state->back_down, (fftwf_complex *)work->plane,
                      (fftwf_complex *)work->spare);
    fftwf_execute_dft_c2r(self->state->back_across, (fftwf_complex *)work->spare, work->image);
    return find_peak(layout, work->image, pass, lk_clarity_others(span));
}

static void undo_move(const stack *self, int member)
{
    const lk_clarity_layout *layout = self->layout;
    const int half = layout->side / 2;
    lk_clarity_record *record = record_of(self, member);
    lk_complex down[LK_CLARITY_SIDE], across[LK_CLARITY_SIDE / 2];
    for (int f = 0; f < half; f++) {
        across[f] = lk_clarity_turn(f, record->move.dx, layout->side);
        down[half + f] = lk_clarity_turn(f, record->move.dy, layout->side);
        down[half - f] = (lk_complex){down[half + f].re, -down[half + f].im};
    }
    /* Apart from the gathering, the arithmetic vectorises. */
    lk_complex *restrict downs = self->work->plane, *restrict acrosses = self->work->spare;
    for (int k = 0; k < layout->scored_bins; k++) {
        downs[k] = down[half + layout->bins[k].fy];
        acrosses[k] = across[layout->bins[k].fx];
    }
    lk_complex *restrict spectrum = spectrum_of(self, member);
    for (int k = 0; k < layout->scored_bins; k++)
        spectrum[k] = lk_complex_times(spectrum[k], lk_complex_times(downs[k], acrosses[k]));
    record->offset.dy += record->move.dy;
    record->offset.dx += record->move.dx;
}

static void reweigh(stack *self, int pass)
{
    const lk_clarity_layout *layout = self->layout;
    const lk_complex *sum = self->work->sum;
    float *restrict common = self->work->common, *restrict power = self->work->power;
    const float per_member = 1 / (float)self->members;
    memset(common, 0, layout->scored_bins * sizeof *common);
    memset(power, 0, layout->scored_bins * sizeof *power);
    for (int i = 0; i < self->members; i++) {
        const lk_complex *own = spectrum_of(self, i);
        const float per_other = lk_clarity_per_other(slide_to(self, i, LK_CLARITY_FAR));
        for (int k = 0; k < layout->scored_bins; k++) {
            common[k] += lk_clarity_cross(own[k], sum[k], per_other).re * per_member;
            power[k] += lk_complex_power(own[k]) * per_member;
        }
    }
    for (int ring = 0; ring < layout->rings; ring++) {
        const double bins = lk_clarity_ring_bins(layout, ring);
        double total = 0, shares = 0;
        for (int k = layout->ring_start[ring]; k < layout->ring_start[ring + 1]; k++) {
            total += common[k];
            shares += lk_clarity_share(&self->rings[ring], common[k], power[k]);
        }
        lk_clarity_reweigh(layout, &self->rings[ring], ring, total / bins, shares / bins,
                           self->members, pass);
    }
}

static void take_height(stack *self, int member)
{
    const lk_clarity_layout *layout = self->layout;
    const lk_complex *own = spectrum_of(self, member);
    const float per_other =
        lk_clarity_per_other(slide_to(self, member, lk_clarity_near(self->members)));
    const float floor = mean_power(layout, own, layout->rings);
    double peak = 0, control = 0, coherence = 0;
    for (int k = 0; k < layout->scored_bins; k++) {
        const float weight = self->rings[layout->bins[k].ring].weight;
        const lk_complex cross = lk_clarity_cross(own[k], self->work->sum[k], weight * per_other);
        const double part = lk_clarity_part(own[k], cross, weight, floor, self->members);
        peak += part;
        control += part * layout->bins[k].sign;
    }
    for (int ring = 0; ring < layout->rings; ring++)
        coherence += self->rings[ring].coherence;

    double *figure = record_of(self, member)->figure;
    figure[LK_CLARITY_PEAK] = peak;
    figure[LK_CLARITY_CONTROL] = control;
    figure[LK_CLARITY_COHERENCE] = coherence;
}

static void score_tile(void *context, int tile, void *scratch)
{
    const burst *whole = context;
    stack self = {.state = whole->state,
                  .layout = &whole->state->layout,
                  .features = whole->features,
                  .tile = tile,
                  .members = whole->state->records.members,
                  .work = scratch};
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
        lk_workers_share(lk_cpu_workers(backend), parts[lk_cpu_simd(backend)],
                         &(burst){state, features}, state->layout.tiles);
    lk_clarity_combine(&state->layout, &state->records, scores);
}
