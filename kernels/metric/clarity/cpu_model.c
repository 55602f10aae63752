/*
 * Clarity on the CPU: fits one tile's fixed pattern, its reference and the weights of its bins,
 * from sums over the members. One thread of the pool does a whole tile.
 */
#include <string.h>

#include "kernels/metric/clarity/cpu.h"

/* Differences from the first member are summed, so that a strong pattern costs no precision. */
static void compute_means(lk_clarity_cpu *self, int number, void *scratch)
{
    (void)scratch;
    const lk_clarity_layout *layout = &self->layout;
    const int slots = self->slots, members = self->records.members;
    lk_clarity_cpu_tile *tile = &self->tiles[number];
    const lk_clarity_spectrum mean = lk_clarity_view(&tile->mean);
    const lk_clarity_cpu_member first = lk_clarity_cpu_member_of(self, 0, number);
    memset(tile, 0, sizeof *tile);
    for (int i = 1; i < members; i++) {
        const lk_clarity_cpu_member member = lk_clarity_cpu_member_of(self, i, number);
        const lk_clarity_cpu_member before = lk_clarity_cpu_member_of(self, i - 1, number);
        LK_NO_ALIASING
        for (int k = 0; k < slots; k++) {
            const lk_complex change =
                lk_clarity_clean(lk_clarity_at(member.measured, k), member.gain,
                                 lk_complex_scale(lk_clarity_at(first.measured, k), first.gain));
            lk_clarity_put(mean, k, lk_complex_add(lk_clarity_at(mean, k), 1, change));
            tile->variance[k] += lk_complex_power(change);
            tile->change_power[k] += lk_complex_power(
                lk_clarity_clean(lk_clarity_at(member.measured, k), member.gain,
                                 lk_complex_scale(lk_clarity_at(before.measured, k), before.gain)));
        }
    }
    for (int k = 0; k < slots; k++) {
        const lk_clarity_mean bin = lk_clarity_mean_of(
            lk_complex_scale(lk_clarity_at(first.measured, k), first.gain), lk_clarity_at(mean, k),
            tile->variance[k], tile->change_power[k], members);
        tile->change_power[k] = bin.change_power;
        lk_clarity_put(mean, k, bin.value);
        tile->variance[k] = bin.variance;
        tile->powers[self->ring[k]].of_mean += lk_complex_power(bin.value);
        tile->powers[self->ring[k]].of_deviations += bin.variance;
        tile->powers[self->ring[k]].of_changes += bin.change_power;
    }
    for (int ring = layout->rings; ring >= 0; ring--) { /* The floor ring comes first. */
        const int bins = lk_clarity_ring_bins(layout, ring);
        tile->powers[ring].of_mean /= bins;
        tile->powers[ring].of_deviations /= bins;
        tile->powers[ring].of_changes /= bins;
        tile->varies |=
            lk_clarity_ring_varies(tile->powers[ring], tile->powers[layout->rings], bins, members);
    }
}

static lk_clarity_moments moments_at(lk_clarity_score_scratch *work, int k)
{
    return (lk_clarity_moments){lk_clarity_at(lk_clarity_view(&work->deviations), k),
                                lk_clarity_at(lk_clarity_view(&work->ramps), k),
                                lk_clarity_at(lk_clarity_view(&work->weighted_deviations), k),
                                lk_clarity_at(lk_clarity_view(&work->weighted_ramps), k),
                                lk_clarity_at(lk_clarity_view(&work->covariance), k),
                                work->spread[k]};
}

static void put_moments(lk_clarity_score_scratch *work, int k, lk_clarity_moments sums)
{
    lk_clarity_put(lk_clarity_view(&work->deviations), k, sums.deviations);
    lk_clarity_put(lk_clarity_view(&work->ramps), k, sums.ramps);
    lk_clarity_put(lk_clarity_view(&work->weighted_deviations), k, sums.weighted_deviations);
    lk_clarity_put(lk_clarity_view(&work->weighted_ramps), k, sums.weighted_ramps);
    lk_clarity_put(lk_clarity_view(&work->covariance), k, sums.covariance);
    work->spread[k] = sums.spread;
}

/* Adds `count` members from `own[1]` on. `own[0]` is the one before them. */
LK_INLINE void add_members(const lk_clarity_cpu *self, lk_clarity_spectrum mean,
                           const lk_clarity_cpu_member *own, const lk_clarity_spectrum *ramps,
                           int count, lk_clarity_score_scratch *work)
{
    const int slots = self->scored_slots;
    LK_NO_ALIASING
    for (int k = 0; k < slots; k++) {
        lk_clarity_moments sums = moments_at(work, k);
        lk_clarity_sample before = {0};
        LK_UNROLL
        for (int i = 0; i <= count; i++) {
            const lk_clarity_sample sample = {
                lk_clarity_clean(lk_clarity_at(own[i].measured, k), own[i].gain,
                                 lk_clarity_at(mean, k)),
                lk_clarity_at(ramps[i], k),
                lk_clarity_amplitude(own[i].amplitude, self->blur_share[k])};
            if (i > 0)
                sums = lk_clarity_add_member(sums, sample, before);
            before = sample;
        }
        put_moments(work, k, sums);
    }
}

/* The sums do not fit in the first-level cache, so each read of them adds several members. */
static void sum_moments(lk_clarity_cpu *self, int number, lk_clarity_score_scratch *work)
{
    enum { SWEEP = LK_CLARITY_SWEEP_MEMBERS };
    const lk_clarity_spectrum mean = lk_clarity_view(&self->tiles[number].mean);
    for (int k = 0; k < self->scored_slots; k++)
        put_moments(work, k, (lk_clarity_moments){0});

    lk_clarity_cpu_member own[SWEEP + 1];
    lk_clarity_spectrum ramps[SWEEP + 1];
    for (int first = 0, count = 0; first < self->records.members; first += count) {
        const int last = count;
        count = first > 0 && first + SWEEP <= self->records.members ? SWEEP : 1;
        if (first > 0) {
            own[0] = own[last];
            ramps[0] = ramps[last];
        }
        for (int i = 1; i <= count; i++) {
            lk_clarity_slots *ramp = &work->sweep_ramps[(first + i) % (SWEEP + 1)];
            own[i] = lk_clarity_cpu_member_of(self, first + i - 1, number);
            lk_clarity_cpu_make_ramp(self, own[i].offset, ramp);
            ramps[i] = lk_clarity_view(ramp);
        }
        if (first == 0) {
            own[0] = own[1];
            ramps[0] = ramps[1];
        }
        if (count == SWEEP)
            add_members(self, mean, own, ramps, SWEEP, work);
        else
            add_members(self, mean, own, ramps, 1, work);
    }
}

/* One tile in one pass. The arrays have an element for each ring and for `LK_CLARITY_NO_RING`. */
typedef struct modelling {
    const lk_clarity_cpu *state;
    lk_clarity_cpu_tile *tile;
    lk_clarity_score_scratch *work;
    lk_clarity_floor floor;
    lk_clarity_split splits[LK_CLARITY_NO_RING + 1];
    lk_clarity_ring rings[LK_CLARITY_NO_RING + 1];
} modelling;

/* Returns a slot's weight in the mean over its ring. */
static double per_bin(const lk_clarity_cpu *state, int slot)
{
    const int ring = state->ring[slot];
    return ring == LK_CLARITY_NO_RING ? 0 : 1.0 / lk_clarity_ring_bins(&state->layout, ring);
}

/* Leaves each bin's fitted scene in `work`. */
static void split_rings(modelling *self)
{
    const lk_clarity_cpu *state = self->state;
    lk_clarity_cpu_tile *tile = self->tile;
    const int members = state->records.members;
    lk_clarity_fits fits[LK_CLARITY_NO_RING + 1] = {0};
    for (int k = 0; k < state->scored_slots; k++) {
        const lk_clarity_fit fit =
            lk_clarity_fit_bin(moments_at(self->work, k), tile->change_power[k], members);
        lk_clarity_put(lk_clarity_view(&self->work->scene), k, fit.scene);
        lk_clarity_add_fit(&fits[state->ring[k]], fit,
                           lk_clarity_at(lk_clarity_view(&tile->mean), k), per_bin(state, k));
    }
    for (int ring = 0; ring < state->layout.rings; ring++)
        self->splits[ring] = lk_clarity_split_ring(&state->layout, ring, fits[ring], tile->powers,
                                                   members, state->records.varies);
}

static void model_bins(modelling *self, int number)
{
    const lk_clarity_cpu *state = self->state;
    lk_clarity_cpu_tile *tile = self->tile;
    lk_clarity_score_scratch *work = self->work;
    const lk_clarity_cpu_member sharpest =
        lk_clarity_cpu_member_of(state, state->records.sharpest, number);
    for (int k = 0; k < state->scored_slots; k++) {
        const lk_clarity_mean mean = {lk_clarity_at(lk_clarity_view(&tile->mean), k),
                                      tile->variance[k], tile->change_power[k]};
        const lk_complex pattern =
            lk_clarity_pattern(self->splits[state->ring[k]], mean.value,
                               lk_clarity_at(lk_clarity_view(&work->scene), k));
        const lk_clarity_model bin =
            lk_clarity_model_bin(mean, moments_at(work, k), pattern, state->records.members);
        const lk_complex start =
            lk_clarity_clean(lk_clarity_at(sharpest.measured, k), sharpest.gain, pattern);
        lk_clarity_put(lk_clarity_view(&tile->pattern), k, pattern);
        lk_clarity_put(lk_clarity_view(&tile->reference), k,
                       state->pass == 0 ? start : bin.reference);
        work->common[k] = bin.common;
        work->power[k] = bin.power;
        self->rings[state->ring[k]].common += bin.common * per_bin(state, k);
        self->rings[state->ring[k]].power += bin.power * per_bin(state, k);
    }
}

static void weigh_bins(modelling *self)
{
    const lk_clarity_cpu *state = self->state;
    const lk_clarity_layout *layout = &state->layout;
    lk_clarity_weighting weightings[LK_CLARITY_NO_RING + 1] = {[LK_CLARITY_NO_RING].base = 1};
    float emphasis[LK_CLARITY_NO_RING + 1] = {0};
    for (int ring = 0; ring < layout->rings; ring++) {
        self->rings[ring].pattern = self->splits[ring].power;
        self->rings[ring].noise = self->floor.noise;
        weightings[ring] = lk_clarity_weigh_ring(layout, ring, self->rings[ring],
                                                 state->records.members, state->pass);
        emphasis[ring] = layout->emphasis[ring];
    }
    double coherence = 0;
    for (int k = 0; k < state->scored_slots; k++) {
        const int ring = state->ring[k];
        const lk_clarity_model bin = {.common = self->work->common[k],
                                      .power = self->work->power[k]};
        self->tile->weight[k] = lk_clarity_weight(weightings[ring], bin);
        coherence += lk_clarity_coherence(emphasis[ring], self->rings[ring], bin);
    }
    if (lk_clarity_measures_coherence(state->pass, state->records.varies))
        self->tile->coherence = (float)coherence;
}

static void make_model(lk_clarity_cpu *state, int number, lk_clarity_score_scratch *work)
{
    lk_clarity_cpu_tile *tile = &state->tiles[number];
    modelling self = {
        .state = state,
        .tile = tile,
        .work = work,
        .floor = lk_clarity_floor_of(tile->powers[state->layout.rings], state->records.members)};
    sum_moments(state, number, work);
    split_rings(&self);
    model_bins(&self, number);
    weigh_bins(&self);
}

LK_SIMD_LOOP_BODIES(compute_means)
LK_SIMD_LOOP_BODIES(make_model)

lk_loop_body *const lk_clarity_cpu_compute_means[LK_SIMD_LEVELS] = {compute_means_baseline,
                                                                    compute_means_avx2};
lk_loop_body *const lk_clarity_cpu_make_model[LK_SIMD_LEVELS] = {make_model_baseline,
                                                                 make_model_avx2};
