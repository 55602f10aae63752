#include "tests/conformance/metric/clarity_reference.h"

#include <stdlib.h>

#include "kernels/metric/clarity/registration.h"
#include "tests/conformance/alloc.h"
#include "tests/conformance/metric/clarity_tile_reference.h"

enum { SIDE = LK_CLARITY_SIDE, RINGS = LK_CLARITY_RINGS };

typedef struct burst {
    const lk_clarity_layout *layout;
    lk_clarity_records *records;
    int members, pass;
    double complex *spectra; /* It is indexed by frame, tile and bin. */
    /* By member and bin, it sums the tiles' cross-spectra in the last frame pass. */
    double complex *crosses;
    /* By member and bin, it describes the tile that was modelled last. */
    double complex *aligned;

    /* These are indexed by tile, and then by bin or ring. */
    double complex *means, *patterns, *references;
    double *weights, *coherences;
    lk_clarity_powers *powers;
} burst;

static size_t at(const burst *self, int tile, int k)
{
    return (size_t)tile * self->layout->bin_count + k;
}

static double complex measured(const burst *self, int member, int tile, int k)
{
    const int frame = self->records->frame_of[member];
    return self->spectra[at(self, frame * self->layout->tiles + tile, k)] *
           lk_clarity_record_of(self->records, member, tile)->gain;
}

static double complex phase_factor(const burst *self, int member, int tile, int k)
{
    const lk_clarity_shift whole = lk_clarity_frame_of(self->records, member)->offset;
    const lk_clarity_shift own = lk_clarity_record_of(self->records, member, tile)->offset;
    const lk_clarity_bin bin = self->layout->bins[k];
    const double cycles =
        bin.fy * ((double)whole.dy + own.dy) + bin.fx * ((double)whole.dx + own.dx);
    return cexp(2 * M_PI * I * cycles / self->layout->side);
}

static double amplitude_of(const burst *self, int member, int k)
{
    const double share = fmin(16 * (self->layout->bins[k].ring + 0.5) / self->layout->side, 1);
    return 1 + (lk_clarity_frame_of(self->records, member)->amplitude - 1) * share;
}

static void take_means(const burst *self, int tile)
{
    const lk_clarity_layout *layout = self->layout;
    lk_clarity_powers *powers = &self->powers[(size_t)tile * RINGS];
    for (int k = 0; k < layout->bin_count; k++) {
        const int ring = layout->bins[k].ring, bins = lk_clarity_ring_bins(layout, ring);
        double complex *mean = &self->means[at(self, tile, k)];
        for (int i = 0; i < self->members; i++)
            *mean += measured(self, i, tile, k) / self->members;
        powers[ring].of_mean += power_of(*mean) / bins;
        for (int i = 0; i < self->members; i++)
            powers[ring].of_deviations +=
                power_of(measured(self, i, tile, k) - *mean) / self->members / bins;
        for (int i = 1; i < self->members; i++)
            powers[ring].of_changes +=
                power_of(measured(self, i, tile, k) - measured(self, i - 1, tile, k)) /
                (self->members - 1) / bins;
    }
    for (int ring = 0; ring < layout->rings; ring++)
        self->records->varies |= lk_clarity_ring_varies(
            powers[ring], powers[layout->rings], lk_clarity_ring_bins(layout, ring), self->members);
}

/* Valid only while `aligned` holds the members' phase factors. */
static double complex transfer_of(const burst *self, int member, int k)
{
    return amplitude_of(self, member, k) * conj(self->aligned[at(self, member, k)]);
}

/*
 * Regresses a bin's changes on those of the members' transfers, and returns the scene's part of its
 * mean. Leaves the members' phase factors in `aligned`.
 */
static double complex fit_bin(const burst *self, int tile, int k, lk_clarity_fits *fits)
{
    const int n = self->members,
              bins = lk_clarity_ring_bins(self->layout, self->layout->bins[k].ring);
    const double complex mean = self->means[at(self, tile, k)];
    double complex mean_transfer = 0, covariance = 0;
    double spread = 2e-3, change_power = 0;
    for (int i = 0; i < n; i++) {
        self->aligned[at(self, i, k)] = phase_factor(self, i, tile, k);
        mean_transfer += transfer_of(self, i, k) / n;
    }
    for (int i = 1; i < n; i++) {
        const double complex cause = transfer_of(self, i, k) - transfer_of(self, i - 1, k);
        const double complex change = measured(self, i, tile, k) - measured(self, i - 1, tile, k);
        covariance += conj(cause) * change / (n - 1);
        spread += power_of(cause) / (n - 1);
        change_power += power_of(change) / (n - 1);
    }
    const double complex scene = mean_transfer * covariance / spread;
    const double error = fmax(change_power - power_of(covariance) / spread, 0) / LK_MAX(n - 2, 1);
    fits->scene_power += power_of(scene) / bins;
    fits->scene_times_mean += creal(scene * conj(mean)) / bins;
    fits->scene_error += power_of(mean_transfer) / spread * 1.5 * error / bins;
    fits->mean_error += error / 2 / bins;
    return scene;
}

/*
 * Removes the pattern from a bin, and replaces the phase factors in `aligned` by the aligned
 * values.
 */
static lk_clarity_model align_bin(const burst *self, int tile, int k)
{
    const int n = self->members;
    double complex sum = 0, *reference = &self->references[at(self, tile, k)];
    double common = 0, power = 0;
    *reference = 0;
    for (int i = 0; i < n; i++) {
        double complex *own = &self->aligned[at(self, i, k)];
        *own *= measured(self, i, tile, k) - self->patterns[at(self, tile, k)];
        *reference += amplitude_of(self, i, k) * *own / n;
        common += 2 * creal(*own * conj(sum)) / n / LK_MAX(n - 1, 1);
        power += power_of(*own) / n;
        sum += *own;
    }
    if (self->pass == 0)
        *reference = self->aligned[at(self, self->records->sharpest, k)];
    return (lk_clarity_model){.common = (float)common, .power = (float)power};
}

/* Returns the ring's contribution to the coherence. */
static double model_ring(const burst *self, int tile, int ring)
{
    static lk_clarity_model models[SIDE * SIDE];
    const lk_clarity_layout *layout = self->layout;
    const lk_clarity_powers *powers = &self->powers[(size_t)tile * RINGS];
    const lk_clarity_floor floor = lk_clarity_floor_of(powers[layout->rings], self->members);
    const int first = layout->ring_start[ring], end = layout->ring_start[ring + 1];

    lk_clarity_fits fits = {0};
    for (int k = first; k < end; k++)
        self->patterns[at(self, tile, k)] = fit_bin(self, tile, k, &fits);
    const lk_clarity_split split =
        lk_clarity_split_ring(layout, ring, fits, powers, self->members, self->records->varies);
    lk_clarity_ring sums = {.pattern = split.power, .noise = floor.noise};
    for (int k = first; k < end; k++) {
        double complex *pattern = &self->patterns[at(self, tile, k)];
        *pattern = split.of_mean * self->means[at(self, tile, k)] - split.of_scene * *pattern;
        models[k] = align_bin(self, tile, k);
        sums.common += models[k].common / (double)(end - first);
        sums.power += models[k].power / (double)(end - first);
    }
    const lk_clarity_weighting weighting =
        lk_clarity_weigh_ring(layout, ring, sums, self->members, self->pass);
    double coherence = 0;
    for (int k = first; k < end; k++) {
        self->weights[at(self, tile, k)] = lk_clarity_weight(weighting, models[k]);
        coherence += lk_clarity_coherence(layout->emphasis[ring], sums, models[k]);
    }
    return coherence;
}

static void model_tile(const burst *self, int tile)
{
    double coherence = 0;
    for (int ring = 0; ring < self->layout->rings; ring++)
        coherence += model_ring(self, tile, ring);
    if (self->pass == (self->records->varies ? LK_CLARITY_LAST_PASS : 0))
        self->coherences[tile] = coherence;
}

/* Returns a member's cross-spectrum with the others, in the tile that was modelled last. */
static double complex cross_of(const burst *self, int member, int tile, int k)
{
    const double complex own = self->aligned[at(self, member, k)];
    const double share = self->pass == 0 ? 0 : amplitude_of(self, member, k) / self->members;
    return own * conj(self->references[at(self, tile, k)] - share * own) *
           self->weights[at(self, tile, k)];
}

/* Sets `power` to that of the cross-spectrum. */
static lk_clarity_peak find_peak(const lk_clarity_layout *layout, const double complex *cross,
                                 double *power)
{
    static float correlation[SIDE * SIDE];
    const int mesh = layout->mesh, search = mesh / 4;
    double complex phases[SIDE];
    for (int i = 0; i < mesh; i++)
        phases[i] = cexp(2 * M_PI * I * i / mesh);
    for (int dy = -search - 1; dy <= search + 1; dy++) {
        double complex by_fx[SIDE / 2] = {0};
        for (int k = 0; k < layout->scored_bins; k++)
            by_fx[layout->bins[k].fx] +=
                cross[k] * phases[(layout->bins[k].fy * dy + mesh * mesh) % mesh];
        for (int dx = -search - 1; dx <= search + 1; dx++) {
            double height = 0;
            for (int fx = 0; fx < layout->side / 2; fx++)
                height += creal(by_fx[fx] * phases[(fx * dx + mesh * mesh) % mesh]);
            correlation[(dy + mesh) % mesh * mesh + (dx + mesh) % mesh] = (float)height;
        }
    }
    int y = 0, x = 0;
    for (int dy = -search; dy <= search; dy++)
        for (int dx = -search; dx <= search; dx++)
            if (lk_clarity_height(correlation, mesh, dy, dx) >
                lk_clarity_height(correlation, mesh, y, x))
                y = dy, x = dx;
    *power = 0;
    for (int k = 0; k < layout->scored_bins; k++)
        *power += power_of(cross[k]);
    return lk_clarity_peak_at(layout, correlation, y, x);
}

static void move_frames(const burst *self)
{
    const int bins = self->layout->scored_bins;
    for (size_t i = 0; i < at(self, self->members, 0); i++)
        self->crosses[i] = 0;
    for (int tile = 0; tile < self->layout->tiles; tile++) {
        model_tile(self, tile);
        for (int i = 0; i < self->members; i++)
            for (int k = 0; k < bins; k++)
                self->crosses[at(self, i, k)] +=
                    self->records->tile_weight[tile] * cross_of(self, i, tile, k);
    }
    double mean = 0, power;
    for (int i = 0; i < self->members; i++) {
        lk_clarity_frame *frame = lk_clarity_frame_of(self->records, i);
        double complex *cross = &self->crosses[at(self, i, 0)];
        const lk_clarity_peak peak = find_peak(self->layout, cross, &power);
        for (int k = 0; k < bins; k++) /* It can then be shifted to any other offset. */
            cross[k] *= conj(phase_factor(self, i, 0, k));
        lk_clarity_move_frame(frame, peak, power, self->members, self->pass,
                              i == self->records->sharpest || self->layout->cutouts_move);
        mean += frame->amplitude / (double)self->members;
    }
    for (int i = 0; i < self->members; i++)
        lk_clarity_frame_of(self->records, i)->amplitude /= (float)mean;
}

static void move_tile(const burst *self, int member, int tile)
{
    static double complex cross[SIDE * SIDE];
    double power;
    for (int k = 0; k < self->layout->scored_bins; k++)
        cross[k] = cross_of(self, member, tile, k) +
                   LK_CLARITY_FRAME_SHARE / (double)self->layout->tiles *
                       self->crosses[at(self, member, k)] * phase_factor(self, member, tile, k);
    const lk_clarity_peak peak = find_peak(self->layout, cross, &power);
    lk_clarity_move_tile(lk_clarity_record_of(self->records, member, tile), peak, power,
                         lk_clarity_frame_of(self->records, member)->amplitude, self->members);
}

static void take_height(const burst *self, int member, int tile)
{
    const int radius = LK_MIN(LK_MAX(self->members / 3, 6), 32);
    double near_peak = 0, peak = 0, control = 0;
    for (int k = 0; k < self->layout->scored_bins; k++) {
        double complex near = 0;
        for (int i = LK_MAX(member - radius, 0); i <= LK_MIN(member + radius, self->members - 1);
             i++)
            near += i == member ? 0 : amplitude_of(self, i, k) * self->aligned[at(self, i, k)];
        near_peak += creal(self->aligned[at(self, member, k)] * conj(near)) *
                     self->weights[at(self, tile, k)];
        peak += creal(cross_of(self, member, tile, k));
        control += creal(cross_of(self, member, tile, k)) * self->layout->bins[k].sign;
    }
    lk_clarity_record *record = lk_clarity_record_of(self->records, member, tile);
    record->near_peak = (float)near_peak;
    record->peak = (float)peak;
    record->control = (float)control;
    record->coherence = (float)self->coherences[tile];
}

static void run_passes(burst *self)
{
    const int tiles = self->layout->tiles;
    for (int tile = 0; tile < tiles; tile++)
        take_means(self, tile);
    for (; self->pass < LK_CLARITY_FRAME_PASSES; self->pass++)
        move_frames(self);
    for (; self->pass <= LK_CLARITY_LAST_PASS; self->pass++)
        for (int tile = 0; tile < tiles; tile++) {
            model_tile(self, tile);
            for (int i = 0; i < self->members; i++)
                (self->pass < LK_CLARITY_LAST_PASS ? move_tile : take_height)(self, i, tile);
        }
}

static void measure_frame(const burst *self, lk_rect area, const double *pixels, int pitch,
                          const lk_cutout *cutout, int frame)
{
    static reference_tile values;
    const lk_clarity_layout *layout = self->layout;
    lk_clarity_record *records = lk_clarity_records_of(
        (lk_clarity_frame *)(self->records->first + frame * self->records->pitch_bytes));
    for (int tile = 0; tile < layout->tiles; tile++) {
        for (int i = 0; i < layout->side * layout->side; i++) {
            const int y = area.row + layout->origin[tile].row + cutout->row + i / layout->side;
            const int x = area.col + layout->origin[tile].col + cutout->col + i % layout->side;
            const bool seen = lk_rect_overlap(area, (lk_rect){y, x, 1, 1}).rows;
            values[i / layout->side][i % layout->side] = seen ? pixels[(size_t)y * pitch + x] : NAN;
        }
        reference_measure_tile(layout, values, &records[tile],
                               &self->spectra[at(self, frame * layout->tiles + tile, 0)]);
    }
}

void reference_clarity(const lk_score_params *params, lk_shape shape, const double *frames,
                       const lk_cutout *cutouts, int count, const bool *use, lk_scores *scores)
{
    static lk_clarity_records records;
    lk_plan plan;
    lk_clarity_layout layout;
    lk_error error;
    if (!lk_plan_init(&plan, params, shape, &error) ||
        !lk_clarity_layout_init(&layout, &plan, &error))
        abort();

    const size_t pitch = lk_clarity_records_bytes(&layout),
                 pixels = (size_t)shape.rows * shape.cols;
    const size_t of_tiles = (size_t)layout.tiles * layout.bin_count,
                 of_frames = (size_t)count * layout.bin_count;
    records = (lk_clarity_records){calloc_or_abort(count, pitch), pitch, .frames = count};
    burst self = {&layout,
                  &records,
                  .spectra = calloc_or_abort(count * of_tiles, sizeof *self.spectra),
                  .crosses = calloc_or_abort(of_frames, sizeof *self.crosses),
                  .aligned = calloc_or_abort(of_frames, sizeof *self.aligned),
                  .means = calloc_or_abort(of_tiles, sizeof *self.means),
                  .patterns = calloc_or_abort(of_tiles, sizeof *self.patterns),
                  .references = calloc_or_abort(of_tiles, sizeof *self.references),
                  .weights = calloc_or_abort(of_tiles, sizeof *self.weights),
                  .coherences = calloc_or_abort(layout.tiles, sizeof *self.coherences),
                  .powers = calloc_or_abort((size_t)layout.tiles * RINGS, sizeof *self.powers)};
    for (int frame = 0; frame < count; frame++)
        if (use[frame])
            measure_frame(&self, plan.area, frames + frame * pixels, shape.cols, &cutouts[frame],
                          frame);
    lk_clarity_prepare(&layout, &records, use);
    if ((self.members = records.members) > 0)
        run_passes(&self);
    lk_clarity_combine(&layout, &records, scores);

    void *const buffers[] = {self.spectra,  self.crosses,    self.aligned, self.means,
                             self.patterns, self.references, self.weights, self.coherences,
                             self.powers,   records.first,   layout.bins};
    for (int i = 0; i < LK_LENGTH(buffers); i++)
        free(buffers[i]);
}
