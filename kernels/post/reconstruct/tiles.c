#include "kernels/post/reconstruct/tiles.h"

#include <stdlib.h>

#include "kernels/post/buffers.h"
#include "kernels/post/row_kernels/list.h"

enum {
    PASSES = 2, /* of soft shift-and-add. The second gains up to 0.5 dB, and a third none. */
    MAX_BATCH_TILES = 64, /* This bounds the memory for a burst of few frames. */
    MAX_FFT_BATCH = 512, /* planes; enough to fill a GPU, and few to waste in a batch's last call */
};

static const struct {
    float psf_band;  /* PSFs are measured in a Gaussian band this wide, in cycles per pixel. */
    float psf_scale; /* This brings a PSF's peak to about 1, so that its cube stays in range. */
    float smoothing_bins;  /* Powers are smoothed by a Gaussian with this deviation. */
    float variance_margin; /* V is too low by about this factor, since the weights follow the noise.
                            */
    float noise_margin;    /* A has this many times the noise power of a plain mean. */
    double edge_weight;    /* of the rings of a tile that reaches beyond the frame */
} limits = {
    .psf_band = 0.16F,
    .psf_scale = 1e-3F,
    .smoothing_bins = 1.5F,
    .variance_margin = 1.5F,
    .noise_margin = 5,
    .edge_weight = 1e-3,
};

struct lk_tiles {
    lk_backend *backend;
    void *fft;
    int max_tiles, max_planes; /* of a batch */
    lk_buffers buffers;
    lk_tile_batch batch; /* Its `tiles` and `frames` are the current batch's. */
    float *cutouts, *half_smoothed;
    lk_tile_rings *rings; /* by tile of the whole frame */

    lk_tiles_job job;
    lk_shape grid; /* of the tiles */
    int subsets, batches_per_row;
    lk_tile_rings host_rings[];
};

static float bin_frequency(int index)
{
    return (float)LK_MIN(index, LK_TILE - index) / LK_TILE;
}

static void fill_tables(lk_tile_tables *tables)
{
    for (int i = 0; i < LK_TILE; i++)
        tables->window[i] = (float)sin(M_PI * (i + 0.5) / LK_TILE);
    float sum = 0;
    for (int i = 0; i < LK_LENGTH(tables->smoothing); i++)
        sum += tables->smoothing[i] =
            expf(-powf((float)(i - LK_SMOOTHING_RADIUS) / limits.smoothing_bins, 2) / 2);
    for (int i = 0; i < LK_LENGTH(tables->smoothing); i++)
        tables->smoothing[i] /= sum;

    unsigned char rings[LK_TILE_BINS];
    for (int bin = 0; bin < LK_TILE_BINS; bin++) {
        const float down = bin_frequency(bin / LK_TILE_BIN_COLS),
                    across = bin_frequency(bin % LK_TILE_BIN_COLS);
        const float frequency = hypotf(down, across);
        tables->psf_band[bin] = limits.psf_scale * expf(-powf(frequency / limits.psf_band, 2));
        tables->noise_shape[bin] = powf(lk_laplacian_response(down, across), 2);
        rings[bin] = LK_MIN(lroundf(frequency * LK_TILE), LK_TILE_RINGS);
    }
    for (int ring = 0, listed = 0; ring <= LK_TILE_RINGS; ring++) {
        tables->ring_starts[ring] = listed;
        for (int bin = 0; bin < LK_TILE_BINS; bin++)
            if (rings[bin] == ring)
                tables->bins_by_ring[listed++] = bin;
    }
}

static bool upload_tables(lk_tiles *self, lk_error *error)
{
    lk_tile_tables *tables = lk_alloc_zeroed(sizeof *tables, error);
    if (!tables)
        return false;
    fill_tables(tables);
    const bool ok = self->backend->ops->copy(self->backend, (void *)self->batch.tables, tables,
                                             sizeof *tables, error);
    free(tables);
    return ok;
}

static bool allocate(lk_tiles *self, size_t all_tiles, lk_error *error)
{
    const size_t frame_bins = (size_t)self->max_planes * LK_TILE_BINS;
    const size_t tile_bins = (size_t)self->max_tiles * LK_TILE_BINS;
    /* A frame's cutout has a step for each tile, and once more a step and the border. */
    const size_t cutout_cols =
        (size_t)self->max_planes * LK_TILE_STEP + (size_t)LK_MAX_SUBSET_FRAMES * (LK_TILE_STEP + 2);
    lk_buffers *buffers = &self->buffers;
    lk_tile_batch *batch = &self->batch;
    return LK_ADD_BUFFER(buffers, batch->tables, 1, error) &&
           LK_ADD_BUFFER(buffers, batch->spectra, frame_bins, error) &&
           LK_ADD_BUFFER(buffers, batch->psfs, frame_bins, error) &&
           LK_ADD_BUFFER(buffers, batch->mean, tile_bins, error) &&
           LK_ADD_BUFFER(buffers, batch->total, tile_bins, error) &&
           LK_ADD_BUFFER(buffers, batch->planes, LK_TILE_PLANES * tile_bins, error) &&
           LK_ADD_BUFFER(buffers, batch->smoothed, LK_TILE_PLANES * tile_bins, error) &&
           LK_ADD_BUFFER(buffers, batch->noise, self->max_tiles, error) &&
           LK_ADD_BUFFER(buffers, self->half_smoothed, LK_MAX_SMOOTHED * tile_bins, error) &&
           LK_ADD_BUFFER(buffers, self->cutouts, (LK_TILE + 2) * cutout_cols, error) &&
           LK_ADD_BUFFER(buffers, self->rings, all_tiles, error);
}

static lk_shape grid_of(lk_shape shape)
{
    return (lk_shape){lk_tiles_along(shape.rows), lk_tiles_along(shape.cols)};
}

lk_tiles *lk_tiles_new(lk_backend *backend, lk_shape shape, lk_error *error)
{
    const lk_fft_ops *fft = backend->ops->post->fft;
    const lk_shape grid = grid_of(shape);
    lk_tiles *self =
        lk_alloc_zeroed(sizeof *self + lk_pixel_count(grid) * sizeof(lk_tile_rings), error);
    if (!self)
        return NULL;
    const int planes = LK_MIN(LK_MAX(fft->best_tile_count, LK_MAX_SUBSET_FRAMES),
                              grid.cols * LK_MAX_SUBSET_FRAMES);
    const int fft_batch = LK_MIN(planes, MAX_FFT_BATCH);
    self->backend = self->buffers.backend = backend;
    self->max_planes = LK_ROUND_UP(planes, fft_batch);
    self->max_tiles = LK_MIN(grid.cols, MAX_BATCH_TILES);
    if (allocate(self, lk_pixel_count(grid), error) && upload_tables(self, error) &&
        (self->fft = fft->open(backend, (lk_shape){LK_TILE, LK_TILE}, fft_batch, error)))
        return self;
    lk_tiles_free(self);
    return NULL;
}

void lk_tiles_free(lk_tiles *self)
{
    if (!self)
        return;
    if (self->fft)
        self->backend->ops->post->fft->close(self->fft);
    lk_buffers_free(&self->buffers);
    free(self);
}

int lk_subset_count(int frames)
{
    return LK_CEIL_DIV(frames, LK_MAX_SUBSET_FRAMES);
}

int lk_subset_start(int frames, int subset)
{
    const int subsets = lk_subset_count(frames);
    return frames / subsets * subset + LK_MIN(subset, frames % subsets);
}

int lk_tiles_begin(lk_tiles *self, const lk_tiles_job *job)
{
    const int subset_frames = lk_subset_start(job->reader.count, 1);
    const int tiles = LK_MIN(self->max_tiles, self->max_planes / subset_frames);
    self->job = *job;
    self->grid = grid_of(job->reader.shape);
    self->subsets = lk_subset_count(job->reader.count);
    self->batches_per_row = LK_CEIL_DIV(self->grid.cols, tiles);
    return self->grid.rows * self->batches_per_row * self->subsets;
}

static bool transform(const lk_tiles *self, lk_fft_direction direction, lk_complex *planes,
                      int count, lk_error *error)
{
    return self->backend->ops->post->fft->run(self->fft, direction, planes, count, error);
}

static lk_frame_reader reader_of_subset(const lk_tiles *self, int subset)
{
    lk_frame_reader reader = self->job.reader;
    const int first = lk_subset_start(reader.count, subset);
    reader.frames += first;
    reader.count = lk_subset_start(reader.count, subset + 1) - first;
    return reader;
}

static bool read_cutouts(const lk_tiles *self, lk_frame_reader reader, lk_rect area,
                         lk_error *error)
{
    const lk_shape extent = {reader.count * area.rows, area.cols};
    return LK_RUN_KERNEL(self->backend, lk_read_cutouts, extent, error, .reader = reader,
                         .area = area, .unit = self->job.unit, .cutouts = self->cutouts);
}

bool lk_tiles_copy_cutouts(lk_tiles *self, lk_rect area, int subset, float *cutouts,
                           lk_error *error)
{
    const lk_frame_reader reader = reader_of_subset(self, subset);
    return read_cutouts(self, reader, area, error) &&
           self->backend->ops->copy(self->backend, cutouts, self->cutouts,
                                    sizeof *cutouts * reader.count * area.rows * area.cols, error);
}

/* Queues a kernel whose arguments are just the batch. */
#define RUN_ON_BATCH(self, name, extent, error)                                                    \
    (self)->backend->ops->post->run_row_kernel((self)->backend, name##_id, &(self)->batch, extent, \
                                               error)

/* Fills `spectra` with F, for the tiles that cover `area`. */
static bool transform_frames(const lk_tiles *self, lk_frame_reader reader, lk_rect area,
                             lk_error *error)
{
    const lk_tiles_job *job = &self->job;
    const lk_rect bordered = {area.row - 1, area.col - 1, area.rows + 2, area.cols + 2};
    const int planes = self->batch.tiles * self->batch.frames;
    const lk_shape pixels = {planes * LK_TILE, LK_TILE},
                   bins = {planes * LK_TILE, LK_TILE_BIN_COLS};
    return read_cutouts(self, reader, bordered, error) &&
           LK_RUN_KERNEL(self->backend, lk_cut_tiles, pixels, error, self->batch, self->cutouts,
                         bordered, job->mean_laplacian, reader.shape, job->pitch) &&
           transform(self, LK_FFT_FORWARD, self->batch.spectra, planes, error) &&
           LK_RUN_KERNEL(self->backend, lk_shift_spectra, bins, error, self->batch,
                         job->ramps + (reader.frames - job->reader.frames));
}

/* Smooths `count` planes of every tile, from `first` on. */
static bool smooth(const lk_tiles *self, lk_tile_plane first, int count, lk_error *error)
{
    const lk_tile_batch *batch = &self->batch;
    const size_t start = lk_plane_index(batch, first, (lk_span){0});
    const lk_shape extent = {count * batch->tiles * LK_TILE, LK_TILE_BIN_COLS};
    return LK_RUN_KERNEL(self->backend, lk_smooth_down, extent, error, batch->tables,
                         batch->planes + start, self->half_smoothed) &&
           LK_RUN_KERNEL(self->backend, lk_smooth_across, extent, error, batch->tables,
                         self->half_smoothed, batch->smoothed + start);
}

static bool soft_shift_and_add(const lk_tiles *self, lk_error *error)
{
    const lk_tile_batch *batch = &self->batch;
    const lk_shape tiles = {batch->tiles, LK_TILE_BINS};
    const lk_shape frames = {batch->tiles * batch->frames, LK_TILE_BINS};
    bool ok = RUN_ON_BATCH(self, lk_average_spectra, tiles, error) &&
              smooth(self, LK_FRAME_POWER, 1, error);
    for (int pass = 0; ok && pass < PASSES; pass++)
        ok = smooth(self, LK_MEAN_POWER, 1, error) &&
             RUN_ON_BATCH(self, lk_make_whitening, tiles, error) &&
             LK_RUN_KERNEL(self->backend, lk_correlate, frames, error, *batch,
                           .is_weighted = pass > 0) &&
             transform(self, LK_FFT_INVERSE, batch->psfs, frames.rows, error) &&
             RUN_ON_BATCH(self, lk_sharpen_psfs, frames, error) &&
             transform(self, LK_FFT_FORWARD, batch->psfs, frames.rows, error) &&
             RUN_ON_BATCH(self, lk_weight_spectra, tiles, error);
    return ok;
}

/* Equalises the totals of the tiles that cover `area`, and adds them to the mosaic. */
static bool finish_tiles(const lk_tiles *self, lk_rect area, lk_tile_rings *rings, lk_error *error)
{
    const lk_tile_batch *batch = &self->batch;
    const lk_tiles_job *job = &self->job;
    const lk_shape shape = job->reader.shape, bins = {batch->tiles, LK_TILE_BINS};
    const lk_rect inside = lk_rect_overlap(area, (lk_rect){0, 0, shape.rows, shape.cols});
    return RUN_ON_BATCH(self, lk_measure_noise, ((lk_shape){batch->tiles, 1}), error) &&
           LK_RUN_KERNEL(self->backend, lk_subtract_noise, bins, error, *batch,
                         limits.variance_margin) &&
           smooth(self, LK_SIGNAL_POWER, LK_MAX_SMOOTHED, error) &&
           LK_RUN_KERNEL(self->backend, lk_sum_rings, ((lk_shape){batch->tiles, LK_TILE_RINGS}),
                         error, *batch, rings) &&
           LK_RUN_KERNEL(self->backend, lk_equalise, bins, error, *batch,
                         limits.noise_margin / (float)job->reader.count) &&
           transform(self, LK_FFT_INVERSE, batch->psfs, batch->tiles, error) &&
           LK_RUN_KERNEL(self->backend, lk_add_tiles, ((lk_shape){inside.rows, inside.cols}), error,
                         *batch, area, inside, shape, job->mosaic, job->pitch);
}

static lk_rect area_of(int row, int col, int tiles)
{
    return (lk_rect){row * LK_TILE_STEP - LK_TILE_MARGIN, col * LK_TILE_STEP - LK_TILE_MARGIN,
                     LK_TILE, (tiles + 1) * LK_TILE_STEP};
}

bool lk_tiles_run_batch(lk_tiles *self, int index, lk_error *error)
{
    const int subset = index % self->subsets, place = index / self->subsets;
    const int row = place / self->batches_per_row, part = place % self->batches_per_row;
    const int col = self->grid.cols * part / self->batches_per_row;
    const lk_frame_reader reader = reader_of_subset(self, subset);
    self->batch.tiles = self->grid.cols * (part + 1) / self->batches_per_row - col;
    self->batch.frames = reader.count;
    const lk_rect area = area_of(row, col, self->batch.tiles);
    return transform_frames(self, reader, area, error) && soft_shift_and_add(self, error) &&
           LK_RUN_KERNEL(self->backend, lk_add_subset,
                         ((lk_shape){self->batch.tiles, LK_TILE_BINS}), error, self->batch,
                         .share = (float)reader.count / (float)self->job.reader.count,
                         .is_first = subset == 0) &&
           (subset < self->subsets - 1 ||
            finish_tiles(self, area, self->rings + (size_t)row * self->grid.cols + col, error));
}

bool lk_tiles_sum_rings(lk_tiles *self, lk_ring_sums *sums, lk_error *error)
{
    const int count = (int)lk_pixel_count(self->grid);
    const lk_rect frame = {0, 0, self->job.reader.shape.rows, self->job.reader.shape.cols};
    if (!self->backend->ops->copy(self->backend, self->host_rings, self->rings,
                                  count * sizeof *self->rings, error))
        return false;
    *sums = (lk_ring_sums){0};
    for (int tile = 0; tile < count; tile++) {
        const lk_rect area = area_of(tile / self->grid.cols, tile % self->grid.cols, 1);
        const double weight =
            lk_rect_equal(lk_rect_overlap(area, frame), area) ? 1 : limits.edge_weight;
        for (int sum = 0; sum < LK_RING_SUMS; sum++)
            for (int ring = 0; ring < LK_TILE_RINGS; ring++)
                sums->of[sum][ring] += weight * self->host_rings[tile].of[sum][ring];
    }
    return true;
}
