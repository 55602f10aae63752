#include "kernels/post/reconstruct/tiles.h"

#include <stdlib.h>

#include "kernels/post/buffers.h"
#include "kernels/post/row_kernels/list.h"

enum {
    MAX_BATCH_TILES = 64, /* This bounds the memory for a burst of few frames. */
    MAX_FFT_BATCH =
        2048, /* planes; enough to fill a GPU, and few to waste in a batch's last call */
    FIRST_DETAIL_RING = 3, /* A tile's detail is judged from this ring */
    LAST_DETAIL_RING = 16, /* to this one. */
};

static const struct {
    float psf_bands[2]; /* Each pass measures PSFs in a Gaussian this wide, in cycles per pixel. */
    float psf_scale;    /* This brings a PSF's peak to about 1, so that its cube stays in range. */
    float few_frames, max_kept_share; /* See `own_share`. */
    float recentring;     /* A tile is moved this share of the way to where its plain mean lies. */
    float smoothing_bins; /* Powers are smoothed by a Gaussian with this deviation. */
    float noise_margin;   /* A has this many times the noise power of a plain mean. */
    float max_signal;     /* as in lk_make_gains_args; real speckles give about 1 */
    float bin_error;      /* as in lk_make_blends_args, for one frame */
    double edge_weight;   /* of the rings of a tile that reaches beyond the frame */
} limits = {
    .psf_bands = {0.12F, 0.18F},
    .psf_scale = 1e-3F,
    .few_frames = 6,
    .max_kept_share = 0.25F,
    .recentring = 0.3F,
    .smoothing_bins = 1.5F,
    .noise_margin = 2,
    .max_signal = 2,
    .bin_error = 6,
    .edge_weight = 1e-3,
};

struct lk_tiles {
    lk_backend *backend;
    void *fft, *coarse_fft, *result_fft; /* of the frames' two kinds of spectra, and of the tiles */
    int max_tiles, max_planes;           /* of a batch */

    lk_buffers buffers;
    lk_tile_tables *tables;
    lk_tile_spectra whole, coarse; /* of the current batch, with one subset of the frames */
    lk_tile_totals totals;
    lk_complex *plain_means;
    lk_slope_sums *slope_sums;
    lk_phase_slope *slopes;
    float *cutouts, *half_smoothed;
    lk_tile_rings *rings; /* by tile of the whole frame */

    lk_tiles_job job;
    lk_shape grid; /* of the tiles */
    int subsets, batches_per_row;
    lk_tile_rings host_rings[];
};

/* The frequency of a row or column of a spectrum with `side` rows, in cycles per pixel. */
static float bin_frequency(int index, int side)
{
    return (float)LK_MIN(index, side - index) / LK_TILE;
}

static void fill_bin_tables(lk_tile_tables *tables)
{
    for (int bin = 0; bin < LK_COARSE_BINS; bin++) {
        const int row = bin / LK_COARSE_BIN_COLS, col = bin % LK_COARSE_BIN_COLS;
        const float frequency =
            hypotf(bin_frequency(row, LK_COARSE_SIDE), bin_frequency(col, LK_COARSE_SIDE));
        /* The bins at the edge stay 0, since their opposite frequencies are not in the spectrum. */
        const bool is_inner = row != LK_COARSE_SIDE / 2 && col != LK_COARSE_SIDE / 2;
        for (int pass = 0; is_inner && pass < LK_LENGTH(limits.psf_bands); pass++)
            tables->psf_bands[pass][bin] =
                limits.psf_scale * expf(-powf(frequency / limits.psf_bands[pass], 2));
    }
    for (int bin = 0; bin < LK_TILE_BINS; bin++) {
        const float down = bin_frequency(bin / LK_TILE_BIN_COLS, LK_TILE);
        const float across = bin_frequency(bin % LK_TILE_BIN_COLS, LK_TILE);
        tables->noise_shape[bin] = powf(lk_laplacian_response(down, across), 2);
        tables->ring_of_bin[bin] =
            LK_MIN((int)lroundf(hypotf(down, across) * LK_TILE), LK_TILE_RINGS);
    }
    for (int ring = 0, listed = 0; ring <= LK_TILE_RINGS; ring++) {
        tables->ring_starts[ring] = listed;
        for (int bin = 0; bin < LK_TILE_BINS; bin++)
            if (tables->ring_of_bin[bin] == ring)
                tables->bins_by_ring[listed++] = bin;
    }
}

static void fill_windows(lk_tile_tables *tables)
{
    for (int i = 0; i < LK_TILE; i++)
        tables->window[i] = (float)sin(M_PI * (i + 0.5) / LK_TILE);
    float sum = 0;
    for (int i = 0; i < LK_LENGTH(tables->smoothing); i++)
        sum += tables->smoothing[i] =
            expf(-powf((float)(i - LK_SMOOTHING_RADIUS) / limits.smoothing_bins, 2) / 2);
    for (int i = 0; i < LK_LENGTH(tables->smoothing); i++)
        tables->smoothing[i] /= sum;
}

static bool upload_tables(lk_tiles *self, lk_error *error)
{
    lk_tile_tables *tables = lk_alloc_zeroed(sizeof *tables, error);
    if (!tables)
        return false;
    fill_windows(tables);
    fill_bin_tables(tables);
    const bool ok =
        self->backend->ops->copy(self->backend, self->tables, tables, sizeof *tables, error);
    free(tables);
    return ok;
}

/*
 * A transform may run over more planes than a batch has, so those of single frames start as zeros.
 * With no `frame_planes`, `spectra` gets only the planes of tiles.
 */
static bool allocate_spectra(lk_tiles *self, lk_tile_spectra *spectra, int side, int frame_planes,
                             lk_error *error)
{
    *spectra = (lk_tile_spectra){self->tables, .side = side, .bins = side * (side / 2 + 1)};
    const size_t frame_bins = (size_t)frame_planes * spectra->bins;
    const size_t tile_bins = (size_t)self->max_tiles * spectra->bins;
    lk_buffers *buffers = &self->buffers;
    if (!LK_ADD_BUFFER(buffers, spectra->mean, tile_bins + 2 * frame_bins, error))
        return false;
    spectra->of_frames = spectra->mean + tile_bins;
    spectra->psfs = spectra->of_frames + frame_bins;
    return self->backend->ops->clear(self->backend, spectra->of_frames,
                                     2 * frame_bins * sizeof(lk_complex), error) &&
           LK_ADD_BUFFER(buffers, spectra->planes, LK_TILE_PLANES * tile_bins, error) &&
           LK_ADD_BUFFER(buffers, spectra->smoothed, LK_SMOOTHED_PLANES * tile_bins, error);
}

static bool allocate(lk_tiles *self, size_t all_tiles, lk_error *error)
{
    const size_t tiles = self->max_tiles;
    /* A frame's cutout has a step for each tile, and once more a step and the border. */
    const size_t cutout_cols =
        (size_t)self->max_planes * LK_TILE_STEP + (size_t)LK_MAX_SUBSET_FRAMES * (LK_TILE_STEP + 2);
    lk_buffers *buffers = &self->buffers;
    return LK_ADD_BUFFER(buffers, self->tables, 1, error) &&
           allocate_spectra(self, &self->whole, LK_TILE, self->max_planes, error) &&
           allocate_spectra(self, &self->coarse, LK_COARSE_SIDE, self->max_planes, error) &&
           allocate_spectra(self, &self->totals.spectra, LK_TILE, 0, error) &&
           LK_ADD_BUFFER(buffers, self->plain_means, tiles * LK_COARSE_BINS, error) &&
           LK_ADD_BUFFER(buffers, self->slope_sums, tiles * LK_SLOPE_ROWS, error) &&
           LK_ADD_BUFFER(buffers, self->slopes, tiles, error) &&
           LK_ADD_BUFFER(buffers, self->totals.noise_parts, tiles * LK_NOISE_PARTS, error) &&
           LK_ADD_BUFFER(buffers, self->totals.blends, tiles * LK_TILE_RINGS, error) &&
           LK_ADD_BUFFER(buffers, self->half_smoothed, tiles * LK_SMOOTHED_PLANES * LK_TILE_BINS,
                         error) &&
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
    const lk_shape grid = grid_of(shape), tile = {LK_TILE, LK_TILE};
    lk_tiles *self =
        lk_alloc_zeroed(sizeof *self + lk_pixel_count(grid) * sizeof(lk_tile_rings), error);
    if (!self)
        return NULL;
    const int planes = LK_MIN(LK_MAX(fft->best_tile_count, LK_MAX_SUBSET_FRAMES),
                              grid.cols * LK_MAX_SUBSET_FRAMES);
    const int batch = LK_MIN(planes, MAX_FFT_BATCH);
    self->backend = self->buffers.backend = backend;
    self->max_planes = LK_ROUND_UP(planes, batch);
    self->max_tiles = LK_MIN(grid.cols, MAX_BATCH_TILES);
    if (allocate(self, lk_pixel_count(grid), error) && upload_tables(self, error) &&
        (self->fft = fft->open(backend, tile, batch, error)) &&
        (self->coarse_fft =
             fft->open(backend, (lk_shape){LK_COARSE_SIDE, LK_COARSE_SIDE}, batch, error)) &&
        (self->result_fft = fft->open(backend, tile, self->max_tiles, error)))
        return self;
    lk_tiles_free(self);
    return NULL;
}

void lk_tiles_free(lk_tiles *self)
{
    if (!self)
        return;
    void *const ffts[] = {self->fft, self->coarse_fft, self->result_fft};
    for (int i = 0; i < LK_LENGTH(ffts); i++)
        if (ffts[i])
            self->backend->ops->post->fft->close(ffts[i]);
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

static bool transform(const lk_tiles *self, void *fft, lk_fft_direction direction,
                      lk_complex *planes, int count, lk_error *error)
{
    return self->backend->ops->post->fft->run(fft, direction, planes, count, error);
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
    const lk_shape extent = {area.rows, area.cols};
    return LK_RUN_KERNEL(self->backend, lk_read_cutouts, extent, error, .reader = reader,
                         .area = area, .mean = self->job.mean, .cutouts = self->cutouts);
}

bool lk_tiles_copy_cutouts(lk_tiles *self, lk_rect area, int subset, float *cutouts,
                           lk_error *error)
{
    const lk_frame_reader reader = reader_of_subset(self, subset);
    return read_cutouts(self, reader, area, error) &&
           self->backend->ops->copy(self->backend, cutouts, self->cutouts,
                                    sizeof *cutouts * reader.count * area.rows * area.cols, error);
}

/* Queues a kernel whose arguments are one existing structure. */
#define RUN_ON(self, name, args, extent, error)                            \
    (self)->backend->ops->post->run_row_kernel((self)->backend, name##_id, \
                                               (const name##_args *){args}, extent, error)

static lk_shape bins_of_tiles(const lk_tile_spectra *spectra)
{
    return (lk_shape){spectra->tiles, spectra->bins};
}

static lk_shape bins_of_frames(const lk_tile_spectra *spectra)
{
    return (lk_shape){spectra->tiles * spectra->frames, spectra->bins};
}

static lk_shape rows_of_planes(const lk_tile_spectra *spectra, int planes)
{
    return (lk_shape){planes * spectra->side, spectra->side / 2 + 1};
}

/* Makes F, whole and coarse, for the tiles that cover `area`. */
static bool transform_frames(const lk_tiles *self, lk_frame_reader reader, lk_rect area,
                             lk_error *error)
{
    const lk_rect bordered = {area.row - 1, area.col - 1, area.rows + 2, area.cols + 2};
    const int planes = self->whole.tiles * self->whole.frames;
    const lk_shape pixels = {self->whole.tiles * LK_TILE, LK_TILE};
    return read_cutouts(self, reader, bordered, error) &&
           LK_RUN_KERNEL(self->backend, lk_cut_tiles, pixels, error, self->whole, self->cutouts,
                         bordered, self->job.mean) &&
           transform(self, self->fft, LK_FFT_FORWARD, self->whole.of_frames, planes, error) &&
           LK_RUN_KERNEL(self->backend, lk_make_coarse,
                         rows_of_planes(&self->coarse, self->coarse.tiles), error, self->whole,
                         self->coarse, self->plain_means);
}

/* Smooths the planes of every tile, from the first up to `last`. */
static bool smooth(const lk_tiles *self, const lk_tile_spectra *spectra, lk_tile_plane last,
                   lk_error *error)
{
    const lk_shape extent = rows_of_planes(spectra, ((int)last + 1) * spectra->tiles);
    return LK_RUN_KERNEL(self->backend, lk_smooth_down, extent, error, self->tables, spectra->side,
                         spectra->planes, self->half_smoothed) &&
           LK_RUN_KERNEL(self->backend, lk_smooth_across, extent, error, self->tables,
                         spectra->side, self->half_smoothed, spectra->smoothed);
}

/*
 * A frame is correlated with the others' part of A, since its own noise would match itself. But
 * among few frames the best would then take on the errors of worse ones, so some of its part stays.
 */
static float own_share(int frames)
{
    return 1 - limits.max_kept_share * powf(fminf(limits.few_frames / (float)frames, 1), 2);
}

static bool measure_coarse_psfs(const lk_tiles *self, int pass, bool is_matched, lk_error *error)
{
    const lk_tile_spectra *coarse = &self->coarse;
    return smooth(self, coarse, LK_MEAN_POWER, error) &&
           LK_RUN_KERNEL(self->backend, lk_make_whitening, bins_of_tiles(coarse), error, *coarse,
                         pass, is_matched) &&
           LK_RUN_KERNEL(self->backend, lk_correlate, bins_of_frames(coarse), error, *coarse, pass,
                         own_share(coarse->frames));
}

bool lk_tiles_correlate(lk_tiles *self, lk_correlation_request request,
                        lk_correlation *correlations, lk_error *error)
{
    lk_backend *backend = self->backend;
    const lk_tile_spectra *coarse = &self->coarse;
    const lk_frame_reader reader = reader_of_subset(self, request.subset);
    const size_t bytes = reader.count * sizeof *correlations;
    lk_complex *sums = self->whole.psfs;
    self->whole.tiles = self->coarse.tiles = 1;
    self->whole.frames = self->coarse.frames = reader.count;
    bool ok = backend->ops->clear(backend, sums, bytes, error);
    for (int i = 0; ok && i < request.place_count; i++) {
        const lk_rect *place = &request.places[i];
        const lk_rect tile = {place->row + (place->rows - LK_TILE) / 2,
                              place->col + (place->cols - LK_TILE) / 2, LK_TILE, LK_TILE};
        ok = transform_frames(self, reader, tile, error) &&
             (request.reference < 0 ||
              LK_RUN_KERNEL(backend, lk_choose_reference, bins_of_tiles(coarse), error, *coarse,
                            request.reference)) &&
             measure_coarse_psfs(self, 0, request.is_matched, error) &&
             LK_RUN_KERNEL(backend, lk_add_psfs, bins_of_frames(coarse), error, *coarse, sums);
    }
    return ok && transform(self, self->coarse_fft, LK_FFT_INVERSE, sums, reader.count, error) &&
           backend->ops->copy(backend, correlations, sums, bytes, error);
}

static bool add_by_psfs(const lk_tiles *self, const lk_tile_spectra *spectra, void *fft,
                        lk_error *error)
{
    const lk_shape frames = bins_of_frames(spectra);
    return transform(self, fft, LK_FFT_INVERSE, spectra->psfs, frames.rows, error) &&
           RUN_ON(self, lk_sharpen_psfs, spectra, frames, error) &&
           transform(self, fft, LK_FFT_FORWARD, spectra->psfs, frames.rows, error) &&
           RUN_ON(self, lk_weight_spectra, spectra, bins_of_tiles(spectra), error);
}

/* The first pass only improves the reference for the second, and so needs no high frequencies. */
static bool soft_shift_and_add(const lk_tiles *self, lk_error *error)
{
    const lk_tile_spectra *whole = &self->whole;
    return measure_coarse_psfs(self, 0, false, error) &&
           add_by_psfs(self, &self->coarse, self->coarse_fft, error) &&
           measure_coarse_psfs(self, 1, false, error) &&
           LK_RUN_KERNEL(self->backend, lk_pad_psfs,
                         rows_of_planes(whole, whole->tiles * whole->frames), error, *whole,
                         self->coarse, NULL) &&
           add_by_psfs(self, whole, self->fft, error);
}

/* Moves the subset's tiles toward their plain means, and adds them to the totals. */
static bool add_subset(const lk_tiles *self, bool is_first, lk_error *error)
{
    const lk_tile_spectra *whole = &self->whole;
    const lk_shape rows = {whole->tiles, LK_SLOPE_ROWS}, tiles = {whole->tiles, 1};
    const float share = (float)whole->frames / (float)self->job.reader.count;
    return LK_RUN_KERNEL(self->backend, lk_sum_slopes, rows, error, *whole, self->plain_means,
                         self->slope_sums) &&
           LK_RUN_KERNEL(self->backend, lk_fit_slopes, tiles, error, self->slope_sums,
                         limits.recentring, self->slopes) &&
           LK_RUN_KERNEL(self->backend, lk_add_subset, bins_of_tiles(whole), error, *whole,
                         self->totals.spectra, self->slopes, share, is_first);
}

/* Equalises the totals of the tiles that cover `area`, and adds them to the mosaic. */
static bool finish_tiles(const lk_tiles *self, lk_rect area, lk_error *error)
{
    lk_backend *backend = self->backend;
    const lk_tile_totals *totals = &self->totals;
    const lk_tiles_job *job = &self->job;
    const int tiles = totals->spectra.tiles;
    const lk_shape bins = bins_of_tiles(&totals->spectra), pixels = {area.rows, area.cols};
    const lk_shape parts = {tiles, LK_NOISE_PARTS}, rings = {tiles, LK_TILE_RINGS};
    lk_complex *results = self->whole.psfs;
    return RUN_ON(self, lk_sum_noise, totals, parts, error) &&
           RUN_ON(self, lk_subtract_noise, totals, bins, error) &&
           smooth(self, &totals->spectra, LK_VARIANCE, error) &&
           LK_RUN_KERNEL(backend, lk_make_gains, bins, error, *totals,
                         limits.noise_margin / (float)job->reader.count, limits.max_signal) &&
           RUN_ON(self, lk_sum_rings, totals, rings, error) &&
           LK_RUN_KERNEL(backend, lk_make_blends, rings, error, *totals,
                         limits.bin_error / (float)job->reader.count) &&
           LK_RUN_KERNEL(backend, lk_equalise, bins, error, *totals, results) &&
           transform(self, self->result_fft, LK_FFT_INVERSE, results, tiles, error) &&
           LK_RUN_KERNEL(backend, lk_add_tiles, pixels, error, self->tables, (float *)results,
                         tiles, area, job->reader.shape, job->mosaic);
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
    const int tiles = self->grid.cols * (part + 1) / self->batches_per_row - col;
    const lk_frame_reader reader = reader_of_subset(self, subset);
    const lk_rect area = area_of(row, col, tiles);
    self->whole.tiles = self->coarse.tiles = self->totals.spectra.tiles = tiles;
    self->whole.frames = self->coarse.frames = reader.count;
    self->totals.rings = self->rings + (size_t)row * self->grid.cols + col;
    return transform_frames(self, reader, area, error) && soft_shift_and_add(self, error) &&
           add_subset(self, subset == 0, error) &&
           (subset < self->subsets - 1 || finish_tiles(self, area, error));
}

/*
 * Returns how much a tile's rings count, from 0 to 1. This rises steeply with the share of its
 * power that is coherent signal, so that one star outweighs any number of empty tiles.
 */
static double detail_weight(const lk_tile_rings *rings)
{
    double signal = 0, power = LK_TINY_POWER;
    for (int ring = FIRST_DETAIL_RING; ring <= LAST_DETAIL_RING; ring++) {
        signal += fminf(rings->of[LK_RING_SIGNAL][ring], rings->of[LK_RING_MEAN_POWER][ring]);
        power += rings->of[LK_RING_SIGNAL][ring] + rings->of[LK_RING_NOISE][ring];
    }
    return signal > 0 ? pow(signal / power, 4) : 0;
}

bool lk_tiles_sum_rings(lk_tiles *self, lk_tile_rings *sums, lk_error *error)
{
    const int count = (int)lk_pixel_count(self->grid);
    const lk_rect frame = {0, 0, self->job.reader.shape.rows, self->job.reader.shape.cols};
    if (!self->backend->ops->copy(self->backend, self->host_rings, self->rings,
                                  count * sizeof *self->rings, error))
        return false;
    *sums = (lk_tile_rings){0};
    for (int tile = 0; tile < count; tile++) {
        const lk_rect area = area_of(tile / self->grid.cols, tile % self->grid.cols, 1);
        const bool is_inside = lk_rect_equal(lk_rect_overlap(area, frame), area);
        const double weight =
            detail_weight(&self->host_rings[tile]) * (is_inside ? 1 : limits.edge_weight);
        for (int sum = 0; weight > 0 && sum < LK_RING_SUMS; sum++)
            for (int ring = 0; ring < LK_TILE_RINGS; ring++)
                sums->of[sum][ring] += (float)weight * self->host_rings[tile].of[sum][ring];
    }
    return true;
}
