/*
 * `lucky bench --compression`: times the CPU's Rice coder beside cfitsio's, and the GPU's beside a
 * bare copy of the burst. Runs on the main thread.
 */
#include <fitsio2.h>
#include <stdlib.h>

#include "daemon/device/timed_rice.h"
#include "daemon/formats/fits/tiles.h"
#include "tools/lucky/commands/bench/benchmarks.h"
#include "tools/lucky/commands/bench/cameras.h"

typedef struct compression_bench {
    const lk_bench *bench;
    lk_frame_loop loop;
    size_t frame_bytes, coded_bytes;
    lk_coded_tile *slot;
    char *burst, *copy; /* in the GPU's memory */
    lk_rice_batch batch;
} compression_bench;

static lk_view tile_of(const compression_bench *self, const void *frame, int number)
{
    return lk_tile_of(lk_view_of(frame, self->loop.format), number);
}

static bool code_frame(void *context, lk_error *error)
{
    compression_bench *self = context;
    (void)error;
    self->coded_bytes = 0;
    for (int i = 0; i < lk_tile_count(self->loop.format.shape); i++) {
        lk_tile_compress(self->slot, tile_of(self, self->loop.pixels, i), NULL);
        self->coded_bytes += self->slot->bytes;
    }
    return true;
}

static bool code_frame_by_cfitsio(void *context, lk_error *error)
{
    const compression_bench *self = context;
    for (int i = 0; i < lk_tile_count(self->loop.format.shape); i++) {
        const lk_view tile = tile_of(self, self->loop.pixels, i);
        if (fits_rcomp_short((short *)tile.pixels, tile.rows * tile.cols, self->slot->code,
                             (int)lk_tile_max_bytes(self->loop.format), LK_RICE_BLOCK) < 0)
            return lk_fail(error, "cfitsio cannot compress a tile");
    }
    return true;
}

/* The batches are as large as the daemon's. */
static bool code_burst(void *context, lk_error *error)
{
    compression_bench *self = context;
    lk_backend *backend = self->bench->backend;
    lk_rice_batch *batch = &self->batch;
    const int per_frame = lk_tile_count(self->loop.format.shape);
    const int total = per_frame * self->loop.frames;
    const int capacity = (int)LK_MIN(LK_TILE_BATCH_BYTES / batch->slot_bytes, LK_RICE_MAX_TILES);
    bool ok = true;
    for (int first = 0; ok && first < total; first += capacity) {
        batch->count = LK_MIN(capacity, total - first);
        for (int i = 0; i < batch->count; i++) {
            const char *frame = self->burst + (first + i) / per_frame * self->frame_bytes;
            const lk_view tile = tile_of(self, frame, (first + i) % per_frame);
            batch->pixels[i] = tile.pixels;
            batch->rows[i] = tile.rows;
        }
        ok = backend->ops->rice_encode(backend, batch, error);
    }
    return ok && backend->ops->wait(backend, error);
}

static bool copy_burst(void *context, lk_error *error)
{
    const compression_bench *self = context;
    lk_backend *backend = self->bench->backend;
    return backend->ops->copy(backend, self->copy, self->burst,
                              self->loop.frames * self->frame_bytes, error);
}

static bool time_cpu(compression_bench *self, lk_error *error)
{
    const bool json = self->bench->json;
    lk_timing timing;
    self->slot = lk_alloc_zeroed(sizeof *self->slot + lk_tile_max_bytes(self->loop.format), error);
    if (!self->slot ||
        !lk_bench_time(self->bench, code_frame, code_frame_by_cfitsio, self, &timing, error))
        return false;
    lk_bench_show(json, "a frame, compressed", (double)self->coded_bytes / 1e6, "MB", "raw",
                  (double)self->frame_bytes / 1e6);
    lk_bench_show(json, "a frame on one core", timing.ms, "ms", "cfitsio", timing.baseline_ms);
    return true;
}

static bool time_gpu(compression_bench *self, lk_error *error)
{
    lk_backend *backend = self->bench->backend;
    const lk_format format = self->loop.format;
    const size_t bytes = self->loop.frames * self->frame_bytes;
    self->batch =
        (lk_rice_batch){format.type, format.shape.cols, lk_view_of(NULL, format).pitch_bytes,
                        .slot_bytes = lk_tile_slot_bytes(format)};
    bool ok = (self->burst = backend->ops->alloc(backend, bytes, error)) &&
              (self->copy = backend->ops->alloc(backend, bytes, error)) &&
              (self->batch.slots = backend->ops->alloc(backend, LK_TILE_BATCH_BYTES, error));
    for (int i = 0; ok && i < self->loop.frames; i++)
        ok = backend->ops->copy(backend, self->burst + i * self->frame_bytes,
                                lk_frame_loop_at(&self->loop, i), self->frame_bytes, error);
    lk_timing timing;
    ok = ok && lk_bench_time(self->bench, code_burst, copy_burst, self, &timing, error);
    if (ok)
        lk_bench_show(self->bench->json, "a burst on the GPU", timing.ms, "ms", "a bare copy",
                      timing.baseline_ms);
    backend->ops->free(backend, self->batch.slots);
    backend->ops->free(backend, self->copy);
    backend->ops->free(backend, self->burst);
    return ok;
}

bool lk_bench_compression(const lk_bench *bench, lk_error *error)
{
    const lk_format format = {bench->shape.rows ? bench->shape : LK_REFERENCE_SHAPE, LK_UINT16};
    const int frames = bench->settings->params.frames;
    compression_bench self = {bench,
                              {format, .frames = frames > 0 ? frames : LK_REFERENCE_FRAMES},
                              .frame_bytes = lk_format_bytes(format)};
    const bool ok = lk_frame_loop_simulate(&self.loop, error) && time_cpu(&self, error) &&
                    (!bench->backend->ops->rice_encode || time_gpu(&self, error));
    free(self.slot);
    free(self.loop.pixels);
    return ok;
}
