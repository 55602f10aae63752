#include "kernels/post/seeing/frame_sampler.h"

#include <stdlib.h>
#include <string.h>

#include "kernels/base/image_motion.h"
#include "kernels/base/stray_pixel.h"
#include "kernels/post/seeing/static_pattern.h"
#include "kernels/post/seeing/tile_choice.h"

static const struct {
    /* With less motion, in binned pixels rms, the sensor's pattern looks like the scene. */
    double min_motion;
    double max_cutoff;   /* Pixels are binned at once as far as that aliases nothing. */
    double max_blur;     /* They are binned further if lambda / r0 is more of them than this. */
    int min_binned_side; /* Binning must leave a frame of this side. */
} limits = {.min_motion = 1.5, .max_cutoff = 0.5, .max_blur = 45, .min_binned_side = 100};

enum { MAX_BINNING = 4 };

typedef struct sampler {
    const lk_seeing_frames *frames;
    lk_correction correction;
    lk_seeing_meter *meter;
    float *cutouts;
    lk_image_motion motion;
    int binning;
    int subsets; /* A long burst is measured in this many interleaved sets of frames. */
} sampler;

/* If the scene hardly moves, the cutouts stay in place, and the meter allows for the pattern. */
static bool follows_scene(const sampler *self)
{
    return lk_image_motion_rms(self->motion) >= limits.min_motion * self->binning;
}

/* Cutting out */

LK_INLINE void calibrate_typed(lk_pixel_type type, const lk_correction *correction, lk_view frame,
                               int row, int first, int end, float *restrict out)
{
    const lk_correction maps = *correction;
    const void *raw = lk_view_row(frame, row);
    if (!lk_correction_is_needed(&maps))
        for (int col = first; col < end; col++)
            out[col - first] = (float)lk_pixel(raw, col, type);
    else
        for (int col = first; col < end; col++)
            out[col - first] = lk_correct(&maps, lk_pixel(raw, col, type), row, col);
}

/* Pixels beyond the frame are missing. */
static void read_row(const sampler *self, lk_view frame, lk_rect row, float *out)
{
    const lk_rect seen = lk_rect_overlap(row, (lk_rect){0, 0, frame.rows, frame.cols});
    for (int x = 0; seen.cols < row.cols && x < row.cols; x++)
        out[x] = NAN;
    if (seen.cols == 0)
        return;
    const int end = seen.col + seen.cols;
    out += seen.col - row.col;
    if (frame.type == LK_UINT16)
        calibrate_typed(LK_UINT16, &self->correction, frame, row.row, seen.col, end, out);
    else if (frame.type == LK_FLOAT32)
        calibrate_typed(LK_FLOAT32, &self->correction, frame, row.row, seen.col, end, out);
    else
        calibrate_typed(frame.type, &self->correction, frame, row.row, seen.col, end, out);
    lk_drop_strays(frame, row.row, seen.col, seen.cols, 1, self->frames->stray_level, out);
}

/* A bin is the mean of the pixels that it has. `first` is the first row of them. */
static void read_binned_row(const sampler *self, lk_view frame, lk_rect first, float *out)
{
    enum { MAX_COLS = MAX_BINNING * LK_SEEING_TILE_SIDE };
    float row[MAX_COLS] = {0}, sums[MAX_COLS] = {0}, counts[MAX_COLS] = {0};
    for (int y = 0; y < self->binning; y++, first.row++) {
        read_row(self, frame, first, row);
        for (int x = 0; x < first.cols; x++) {
            sums[x] += lk_is_finite(row[x]) ? row[x] : 0;
            counts[x] += lk_is_finite(row[x]) ? 1.0F : 0.0F;
        }
    }
    for (int x = 0; x < first.cols; out++) {
        float sum = 0, count = 0;
        for (const int end = x + self->binning; x < end; x++) {
            sum += sums[x];
            count += counts[x];
        }
        *out = count > 0 ? sum / count : NAN;
    }
}

/* `corner` and `shape` are in binned pixels. */
static void cut_out(const sampler *self, const void *pixels, lk_corner corner, lk_shape shape,
                    float *out)
{
    const lk_view frame = lk_view_of(pixels, self->frames->format);
    const int binning = self->binning;
    for (int y = 0; y < shape.rows; y++, out += shape.cols) {
        const lk_rect row = {(corner.row + y) * binning, corner.col * binning, 1,
                             shape.cols * binning};
        (binning > 1 ? read_binned_row : read_row)(self, frame, row, out);
    }
}

/* Where a tile of the sharpest frame lies in `frame`. */
static lk_corner corner_in(const sampler *self, lk_rect tile, const lk_seeing_frame *frame)
{
    const lk_shift origin = self->frames->at[self->frames->sharpest].shift;
    const lk_shift shift = follows_scene(self) ? frame->shift : self->motion.mean;
    return (lk_corner){(int)floor((tile.row + shift.rows - origin.rows) / self->binning + 0.5),
                       (int)floor((tile.col + shift.cols - origin.cols) / self->binning + 0.5)};
}

static bool add_tile(sampler *self, lk_rect tile, int subset, lk_error *error)
{
    const lk_shape shape = {tile.rows / self->binning, tile.cols / self->binning};
    lk_corner corners[LK_MAX_SEEING_FRAMES];
    int count = 0;
    for (int i = subset; i < self->frames->count; i += self->subsets, count++) {
        corners[count] = corner_in(self, tile, &self->frames->at[i]);
        cut_out(self, self->frames->at[i].pixels, corners[count], shape,
                self->cutouts + count * lk_pixel_count(shape));
    }
    if (follows_scene(self) &&
        !lk_remove_static_pattern(self->cutouts, shape, corners, count, error))
        return false;
    if (!follows_scene(self)) { /* Telling the scene from the sensor then takes all the frames. */
        lk_seeing_meter_add_unmoved(self->meter, self->cutouts, shape, count);
        return true;
    }
    for (int run = 0; run < lk_seeing_run_count(count); run++)
        lk_seeing_meter_add_run(self->meter, self->cutouts, shape, count, run);
    return true;
}

/* Choosing */

static int choose_tiles(const sampler *self, int wanted, lk_rect *tiles)
{
    const lk_seeing_frames *frames = self->frames;
    const int neighbour = frames->sharpest > 0 ? frames->sharpest - 1 : 1;
    const lk_rect common = lk_image_motion_common_area(&self->motion, frames->format.shape,
                                                       frames->at[frames->sharpest].shift);
    const lk_tile_search search = {
        .frame = lk_view_of(frames->at[frames->sharpest].pixels, frames->format),
        .other = lk_view_of(frames->at[neighbour].pixels, frames->format),
        .gain = lk_view_of(self->correction.gain, (lk_format){frames->format.shape, LK_FLOAT32}),
        .area = lk_rect_overlap(common, frames->area),
        .stray_level = frames->stray_level,
        .binning = self->binning,
        .wanted = LK_MIN(wanted, LK_MAX_SEEING_TILES),
    };
    return lk_seeing_search_tiles(&search, tiles);
}

/* Successive tiles take different subsets, so that a few of them see every frame. */
static bool measure(sampler *self, lk_optics optics, lk_seeing_fit *fit, lk_error *error)
{
    const int subset_size = LK_CEIL_DIV(self->frames->count, self->subsets);
    const int allowed = LK_MAX(self->frames->max_cutouts / self->binning / subset_size, 1);
    lk_rect tiles[LK_MAX_SEEING_TILES];
    const int count = choose_tiles(self, allowed, tiles);
    lk_seeing_meter_reset(self->meter);
    for (int part = 0; part < LK_MIN(allowed, count * self->subsets); part++)
        if (!add_tile(self, tiles[part % count], (part % count + part / count) % self->subsets,
                      error))
            return false;
    optics.cutoff *= self->binning;
    *fit = lk_seeing_meter_fit(self->meter, optics);
    fit->cutoff /= self->binning;
    return true;
}

static bool can_bin_further(const sampler *self)
{
    const lk_rect area = self->frames->area;
    return self->binning < MAX_BINNING &&
           LK_MIN(area.rows, area.cols) >= 2 * self->binning * limits.min_binned_side;
}

static bool is_too_wide(const sampler *self, const lk_seeing_fit *fit)
{
    return fit->needs_larger_tiles ||
           fit->d_over_r0 / fit->cutoff > limits.max_blur * self->binning;
}

static bool measure_at_best_binning(sampler *self, lk_optics optics, lk_seeing_fit *fit,
                                    lk_error *error)
{
    while (optics.cutoff > 0 && 2 * self->binning * optics.cutoff <= limits.max_cutoff &&
           can_bin_further(self))
        self->binning *= 2;
    bool ok = measure(self, optics, fit, error);
    while (ok && is_too_wide(self, fit) && can_bin_further(self)) {
        self->binning *= 2;
        ok = measure(self, optics, fit, error);
    }
    return ok;
}

bool lk_measure_seeing(const lk_seeing_frames *frames, lk_optics optics, lk_seeing_fit *fit,
                       lk_error *error)
{
    *fit = (lk_seeing_fit){0};
    if (frames->count < LK_MIN_SEEING_FRAMES)
        return true;
    const lk_calibration *maps = frames->calibration;
    const lk_shape shape = frames->format.shape;
    const lk_shape largest = {LK_MIN(shape.rows, LK_SEEING_TILE_SIDE),
                              LK_MIN(shape.cols, LK_SEEING_TILE_SIDE)};
    sampler self = {
        .frames = frames,
        .correction = {maps ? maps->dark : NULL, maps ? maps->gain : NULL, shape.cols,
                       frames->saturation > 0 ? frames->saturation : HUGE_VAL},
        .meter = lk_seeing_meter_new(error),
        .cutouts = malloc(LK_MIN(frames->count, LK_MAX_SEEING_FRAMES) * lk_pixel_count(largest) *
                          sizeof(float)),
        .binning = 1,
        .subsets = LK_CEIL_DIV(frames->count, LK_MAX_SEEING_FRAMES),
    };
    for (int i = 0; i < frames->count; i++)
        lk_image_motion_add(&self.motion, frames->at[i].shift);
    const bool ok = self.meter && self.cutouts ? measure_at_best_binning(&self, optics, fit, error)
                                               : lk_fail_memory(error);
    lk_seeing_meter_free(self.meter);
    free(self.cutouts);
    return ok;
}
