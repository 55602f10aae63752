/*
 * Clarity on the CPU: runs the passes of registration.h over a burst. A thread of the pool takes a
 * whole member in a frame pass, and a whole tile in the other passes.
 */
#include <string.h>

#include "kernels/metric/clarity/cpu.h"

/* The zeros around a cross-spectrum stay from one correlation to the next. */
static void clear_correlation(lk_clarity_score_scratch *work)
{
    memset(work->columns, 0, sizeof work->columns);
    memset(work->halfway, 0, sizeof work->halfway);
}

/*
 * Fills `correlation` from `cross` times the `ramp` in `work`. A column has fy = 0 in its middle
 * and not at its start, which negates every other row of the result.
 */
static void correlate(const lk_clarity_cpu *self, lk_clarity_spectrum cross,
                      lk_clarity_score_scratch *work)
{
    const int mesh = self->layout.mesh;
    const lk_clarity_spectrum ramp = lk_clarity_view(&work->ramp);
    for (int fx = 1; fx <= self->last_fx; fx++) {
        const lk_clarity_column column = self->columns[fx];
        lk_complex *to = &work->columns[fx * mesh + mesh / 2 - column.reach];
        for (int i = 0, k = column.first; i <= 2 * column.reach; i++, k++)
            to[i] = lk_complex_times(lk_clarity_at(cross, k), lk_clarity_at(ramp, k));
    }
    fftwf_execute_dft(self->back_down, (fftwf_complex *)work->columns,
                      (fftwf_complex *)work->halfway);
    fftwf_execute_dft(self->back_across, (fftwf_complex *)work->halfway,
                      (fftwf_complex *)work->rows);
    for (int dy = -self->band; dy < self->band; dy++) {
        const int start = (dy < 0 ? dy + mesh : dy) * mesh;
        for (int i = start; i < start + mesh; i++)
            work->correlation[i] = work->rows[i].re * (dy % 2 ? -1.0F : 1.0F);
    }
}

/* Returns whether a searched point of `row` exceeds `best`, which is rare. This test vectorises. */
static bool rises_above(const float *row, int mesh, float best)
{
    const int search = lk_clarity_search_reach(mesh);
    int higher = row[0] > best;
    for (int i = 0; i < search; i++)
        higher |= (int)(row[1 + i] > best) | (int)(row[mesh - search + i] > best);
    return higher;
}

static lk_clarity_peak find_peak(const lk_clarity_cpu *self, lk_clarity_spectrum cross,
                                 lk_clarity_score_scratch *work)
{
    correlate(self, cross, work);
    const float *correlation = work->correlation;
    const int mesh = self->layout.mesh, search = lk_clarity_search_reach(mesh);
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
    return lk_clarity_peak_at(&self->layout, correlation, best_dy, best_dx);
}

static float power_of(const lk_clarity_cpu *self, lk_clarity_spectrum cross)
{
    float power = 0;
#pragma omp simd reduction(+ : power)
    for (int k = 0; k < self->scored_slots; k++)
        power += cross.re[k] * cross.re[k] + cross.im[k] * cross.im[k];
    return power;
}

/* Sets `to` to `kept` times `from`, plus `share` times a tile's cross-spectrum at `work->ramp`. */
static void add_cross(lk_clarity_cpu *self, int member, int number, lk_clarity_score_scratch *work,
                      lk_clarity_spectrum to, float kept, lk_clarity_spectrum from, float share)
{
    const lk_clarity_cpu_member own = lk_clarity_cpu_member_of(self, member, number);
    lk_clarity_cpu_tile *tile = &self->tiles[number];
    const float per_member = lk_clarity_per_member(self->records.members, self->pass);
    const int slots = self->scored_slots;
    LK_NO_ALIASING
    for (int k = 0; k < slots; k++) {
        const lk_complex clean =
            lk_clarity_clean(lk_clarity_at(own.measured, k), own.gain,
                             lk_clarity_at(lk_clarity_view(&tile->pattern), k));
        const lk_complex cross =
            lk_clarity_cross(clean, lk_clarity_at(lk_clarity_view(&work->ramp), k),
                             lk_clarity_at(lk_clarity_view(&tile->reference), k),
                             lk_clarity_amplitude(own.amplitude, self->blur_share[k]) * per_member,
                             share * tile->weight[k]);
        lk_clarity_put(to, k, lk_complex_add(cross, kept, lk_clarity_at(from, k)));
    }
}

static void move_frame(lk_clarity_cpu *self, int member, lk_clarity_score_scratch *work)
{
    const lk_clarity_records *records = &self->records;
    lk_clarity_frame *frame = lk_clarity_frame_of(records, member);
    const lk_clarity_spectrum sum = lk_clarity_cpu_spectrum(self, frame, self->layout.tiles);
    memset(sum.re, 0, 2 * self->part_bytes);
    lk_clarity_cpu_make_ramp(self, frame->offset, &work->ramp);
    for (int tile = 0; tile < self->layout.tiles; tile++)
        add_cross(self, member, tile, work, sum, 1, sum, records->tile_weight[tile]);

    clear_correlation(work);
    lk_clarity_move_frame(frame, find_peak(self, sum, work), power_of(self, sum), records->members,
                          self->pass,
                          lk_clarity_stays_at_first(&self->layout, member, records->sharpest));
}

static void normalise_amplitudes(const lk_clarity_records *records)
{
    double mean = 0;
    for (int i = 0; i < records->members; i++)
        mean += lk_clarity_frame_of(records, i)->amplitude / (double)records->members;
    for (int i = 0; i < records->members; i++)
        lk_clarity_frame_of(records, i)->amplitude /= (float)mean;
}

static void move_tiles(lk_clarity_cpu *self, int tile, lk_clarity_score_scratch *work)
{
    const int tiles = self->layout.tiles, members = self->records.members;
    const lk_clarity_spectrum cross = lk_clarity_view(&work->cross);
    clear_correlation(work);
    for (int i = 0; i < members; i++) {
        const lk_clarity_cpu_member member = lk_clarity_cpu_member_of(self, i, tile);
        lk_clarity_frame *frame = lk_clarity_frame_of(&self->records, i);
        lk_clarity_cpu_make_ramp(self, member.offset, &work->ramp);
        add_cross(self, i, tile, work, cross, LK_CLARITY_FRAME_SHARE / (float)tiles,
                  lk_clarity_cpu_spectrum(self, frame, tiles), 1);
        lk_clarity_move_tile(member.record, find_peak(self, cross, work), power_of(self, cross),
                             member.amplitude, members);
    }
}

/* Leaves a tile of a member in `work->cross`, aligned and without the pattern. */
static lk_clarity_cpu_member align(lk_clarity_cpu *self, int member, int tile,
                                   lk_clarity_score_scratch *work)
{
    const lk_clarity_cpu_member own = lk_clarity_cpu_member_of(self, member, tile);
    const lk_clarity_spectrum pattern = lk_clarity_view(&self->tiles[tile].pattern);
    const int slots = self->scored_slots;
    lk_clarity_cpu_make_ramp(self, own.offset, &work->ramp);
    LK_NO_ALIASING
    for (int k = 0; k < slots; k++) {
        const lk_complex clean =
            lk_clarity_clean(lk_clarity_at(own.measured, k), own.gain, lk_clarity_at(pattern, k));
        lk_clarity_put(lk_clarity_view(&work->cross), k,
                       lk_complex_times(clean, lk_clarity_at(lk_clarity_view(&work->ramp), k)));
    }
    return own;
}

/* `sign` is 1 for a member that joins the neighbours, and -1 for one that leaves. */
static void add_neighbour(lk_clarity_cpu *self, int member, int tile, float sign,
                          lk_clarity_score_scratch *work)
{
    const float amplitude = align(self, member, tile, work).amplitude;
    for (int k = 0; k < self->scored_slots; k++) {
        const float factor = sign * lk_clarity_amplitude(amplitude, self->blur_share[k]);
        work->neighbours.re[k] += factor * work->cross.re[k];
        work->neighbours.im[k] += factor * work->cross.im[k];
    }
}

static void measure_height(lk_clarity_cpu *self, int member, int number,
                           lk_clarity_score_scratch *work)
{
    const lk_clarity_cpu_member own = align(self, member, number, work);
    lk_clarity_cpu_tile *tile = &self->tiles[number];
    const int slots = self->scored_slots;
    const float per_member = 1 / (float)self->records.members;
    float *near_parts = work->common, *parts = work->power, near_peak = 0, peak = 0, control = 0;
    LK_NO_ALIASING
    for (int k = 0; k < slots; k++) {
        const lk_complex aligned = lk_clarity_at(lk_clarity_view(&work->cross), k);
        const float amplitude = lk_clarity_amplitude(own.amplitude, self->blur_share[k]);
        near_parts[k] = lk_clarity_peak_part(aligned, amplitude,
                                             lk_clarity_at(lk_clarity_view(&work->neighbours), k),
                                             tile->weight[k]);
        parts[k] = lk_clarity_peak_part(aligned, amplitude * per_member,
                                        lk_clarity_at(lk_clarity_view(&tile->reference), k),
                                        tile->weight[k]);
    }
#pragma omp simd reduction(+ : near_peak, peak, control)
    for (int k = 0; k < slots; k++) {
        near_peak += near_parts[k];
        peak += parts[k];
        control += parts[k] * self->sign[k];
    }
    own.record->near_peak = near_peak;
    own.record->peak = peak;
    own.record->control = control;
    own.record->coherence = tile->coherence;
}

static void measure_heights(lk_clarity_cpu *self, int tile, lk_clarity_score_scratch *work)
{
    const int members = self->records.members;
    lk_clarity_span summed = {0, 0};
    memset(&work->neighbours, 0, sizeof work->neighbours);
    for (int i = 0; i < members; i++) {
        const lk_clarity_span span =
            lk_clarity_neighbours(i, members, lk_clarity_neighbour_reach(members));
        while (summed.end < span.end)
            add_neighbour(self, summed.end++, tile, 1, work);
        while (summed.first < span.first)
            add_neighbour(self, summed.first++, tile, -1, work);
        measure_height(self, i, tile, work);
    }
}

LK_SIMD_LOOP_BODIES(move_frame)
LK_SIMD_LOOP_BODIES(move_tiles)
LK_SIMD_LOOP_BODIES(measure_heights)

static lk_loop_body *const frame_pass[LK_SIMD_LEVELS] = {move_frame_baseline, move_frame_avx2};
static lk_loop_body *const tile_pass[LK_SIMD_LEVELS] = {move_tiles_baseline, move_tiles_avx2};
static lk_loop_body *const last_pass[LK_SIMD_LEVELS] = {measure_heights_baseline,
                                                        measure_heights_avx2};

static void run_passes(lk_clarity_cpu *self, lk_thread_pool *pool, lk_simd simd)
{
    const int tiles = self->layout.tiles;
    lk_thread_pool_parallel_for(pool, lk_clarity_cpu_compute_means[simd], self, tiles);
    for (int tile = 0; tile < tiles; tile++)
        self->records.varies |= self->tiles[tile].varies;

    for (self->pass = 0; self->pass <= LK_CLARITY_LAST_PASS; self->pass++) {
        lk_thread_pool_parallel_for(pool, lk_clarity_cpu_make_model[simd], self, tiles);
        if (self->pass < LK_CLARITY_FRAME_PASSES) {
            lk_thread_pool_parallel_for(pool, frame_pass[simd], self, self->records.members);
            normalise_amplitudes(&self->records);
        } else {
            lk_thread_pool_parallel_for(
                pool, (self->pass == LK_CLARITY_TILE_PASS ? tile_pass : last_pass)[simd], self,
                tiles);
        }
    }
}

void lk_clarity_cpu_score(lk_backend *backend, const lk_plan *plan, void *features, int count,
                          const bool *use, lk_scores *scores)
{
    lk_clarity_cpu *self = plan->state;
    self->records.first = features;
    self->records.pitch_bytes = plan->feature_bytes;
    self->records.frames = count;
    lk_clarity_prepare(&self->layout, &self->records, use);
    if (self->records.members > 0)
        run_passes(self, lk_cpu_thread_pool(backend), lk_cpu_simd(backend));
    lk_clarity_combine(&self->layout, &self->records, scores);
}
