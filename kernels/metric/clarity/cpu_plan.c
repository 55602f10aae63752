/* Clarity on the CPU: makes a plan, with the slots of a spectrum and the FFTW transforms. */
#include <stdlib.h>

#include "kernels/cpu/fftw.h"
#include "kernels/metric/clarity/cpu.h"

typedef union scratch {
    lk_clarity_measure_scratch measuring;
    lk_clarity_score_scratch scoring;
} scratch;

static void fill_slot(lk_clarity_cpu *self, int slot, lk_clarity_bin bin)
{
    const int side = self->layout.side, half = side / 2;
    const lk_complex ramp = lk_clarity_ramp(bin.fx, -1, side);
    self->ring[slot] = bin.ring;
    self->sign[slot] = bin.sign;
    self->place[slot] = (side + bin.fy) % side * half + bin.fx;
    self->opposite[slot] = (side - bin.fy) % side * half + half - bin.fx;
    self->blur_share[slot] = lk_clarity_blur_share(bin.ring, side);
    lk_clarity_put(lk_clarity_view(&self->pixel_ramp), slot, ramp);
}

static void fill_slots(lk_clarity_cpu *self)
{
    const lk_clarity_layout *layout = &self->layout;
    const lk_clarity_bin *floor = layout->bins + layout->scored_bins;
    for (const lk_clarity_bin *bin = layout->bins; bin < floor; bin++) {
        self->last_fx = LK_MAX(self->last_fx, bin->fx);
        self->columns[bin->fx].reach = LK_MAX(self->columns[bin->fx].reach, bin->fy);
    }
    for (int fx = 1; fx <= self->last_fx; fx++) {
        lk_clarity_column *column = &self->columns[fx];
        column->first = self->scored_slots;
        self->scored_slots += 2 * column->reach + 1;
        fill_slot(self, column->first + column->reach,
                  (lk_clarity_bin){.fx = (int16_t)fx, .ring = LK_CLARITY_NO_RING});
    }
    self->slots = self->scored_slots;
    for (const lk_clarity_bin *bin = layout->bins; bin < layout->bins + layout->bin_count; bin++) {
        const lk_clarity_column column = self->columns[bin->fx];
        fill_slot(self, bin < floor ? column.first + column.reach + bin->fy : self->slots++, *bin);
    }
}

/*
 * A correlation is the real part of the transform of half a plane. `back_down` reads only that
 * half, and `back_across` writes only the rows within `band`. Neither may overwrite its input,
 * whose zeros are used again.
 */
static void plan_inverse(lk_clarity_cpu *self, lk_clarity_score_scratch *work)
{
    const int mesh = self->layout.mesh, leap = mesh - self->band;
    const unsigned flags = LK_PLANNER_FLAGS & ~FFTW_DESTROY_INPUT;
    const fftwf_iodim column = {mesh, 1, 1}, columns = {mesh / 2, mesh, mesh};
    const fftwf_iodim row = {mesh, mesh, 1};
    const fftwf_iodim bands[] = {{2, leap, leap * mesh}, {self->band, 1, mesh}};
    fftwf_complex *halfway = (fftwf_complex *)work->halfway;
    self->back_down = fftwf_plan_guru_dft(1, &column, 1, &columns, (fftwf_complex *)work->columns,
                                          halfway, FFTW_BACKWARD, flags);
    self->back_across = fftwf_plan_guru_dft(1, &row, 2, bands, halfway, (fftwf_complex *)work->rows,
                                            FFTW_BACKWARD, flags);
}

static bool plan_transforms(lk_clarity_cpu *self, lk_error *error)
{
    const int side = self->layout.side;
    scratch *work = aligned_alloc(_Alignof(scratch), sizeof *work);
    if (!work)
        return lk_fail_memory(error);
    self->forward =
        fftwf_plan_dft_2d(side, side / 2, (fftwf_complex *)work->measuring.image,
                          (fftwf_complex *)work->measuring.plane, FFTW_FORWARD, LK_PLANNER_FLAGS);
    plan_inverse(self, &work->scoring);
    free(work);
    return (self->forward && self->back_down && self->back_across) ||
           lk_fail(error, "FFTW cannot transform %d x %d", side, side);
}

bool lk_clarity_cpu_plan(lk_plan *plan, lk_error *error)
{
    lk_clarity_layout layout;
    if (!lk_clarity_layout_init(&layout, plan, error))
        return false;
    const int tiles = layout.tiles, mesh = layout.mesh;
    lk_clarity_cpu *self = plan->state = calloc(1, sizeof *self + tiles * sizeof *self->tiles);
    if (!self) {
        free(layout.bins);
        return lk_fail_memory(error);
    }
    self->layout = layout;
    fill_slots(self);
    self->band = LK_MIN(lk_clarity_search_reach(mesh) + 2, mesh / 2);
    self->part_bytes = LK_ROUND_UP(self->slots * sizeof(float), 64);
    self->spectra_at = LK_ROUND_UP(lk_clarity_records_bytes(&layout), 64);
    plan->feature_bytes = self->spectra_at + 2 * self->part_bytes * (tiles + 1);
    plan->scratch_bytes = sizeof(scratch);
    return plan_transforms(self, error);
}

void lk_clarity_cpu_unplan(void *state)
{
    lk_clarity_cpu *self = state;
    fftwf_destroy_plan(self->forward);
    fftwf_destroy_plan(self->back_down);
    fftwf_destroy_plan(self->back_across);
    free(self->layout.bins);
    free(self);
}
