#include "daemon/archive/compressor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

/*
 * A rank shows that the GPU scored the burst, and so has finished its uploads. The pool has only
 * the cells of a Bayer frame.
 */
static bool is_on_gpu(const lk_burst *burst)
{
    const lk_device_frames *block = burst->device_frames;
    if (!block || !block->is_valid || burst->pixel_layout.bayer)
        return false;
    bool has_rank = false;
    for (int i = 0; i < burst->count; i++) {
        if (burst->slots[i].verdict != LK_MISSING && !block->is_uploaded[i])
            return false;
        has_rank |= burst->slots[i].rank > 0;
    }
    return has_rank;
}

void lk_compressor_begin(lk_compressor *self, const lk_burst *burst, lk_compression_gpu *gpu,
                         int threads)
{
    const size_t slot_bytes = lk_tile_slot_bytes(burst->format);
    const bool can_use_gpu = gpu->rice && lk_tiles_use_rice(burst->format.type) && is_on_gpu(burst);
    *self = (lk_compressor){
        .burst = burst,
        .tiles_per_frame = lk_tile_count(burst->format.shape),
        .capacity = (int)LK_MIN(LK_TILE_BATCH_BYTES / slot_bytes, LK_RICE_MAX_TILES),
        .attempt = lk_failover_begin(&gpu->failover, can_use_gpu),
        .gpu = gpu,
        .threads = threads,
        .slot_bytes = slot_bytes,
    };
}

void lk_compressor_end(lk_compressor *self)
{
    lk_failover_report_success(&self->gpu->failover, &self->attempt);
    lk_thread_pool_stop(self->pool);
    free(self->slots);
}

void lk_compressor_add(lk_compressor *self, int frame, int tile)
{
    assert(self->count < self->capacity);
    self->batch[self->count++] = (struct lk_tile_id){frame, tile};
}

static lk_view host_tile(const lk_compressor *self, int number)
{
    const struct lk_tile_id id = self->batch[number];
    return lk_tile_of(lk_view_of(lk_burst_pixels(self->burst, id.frame), self->burst->format),
                      id.tile);
}

static lk_coded_tiles tiles_in(const lk_compressor *self, const char *slots)
{
    return (lk_coded_tiles){slots, self->slot_bytes, self->count};
}

/*
 * The archive keeps no other copy of the pixels, so the CPU codes the last tile of each batch too.
 * That catches a GPU which has stopped computing, or lost its frames, and reports no error.
 */
static bool check_last_tile(const lk_compressor *self, lk_coded_tiles tiles, lk_error *error)
{
    lk_coded_tile *expected = malloc(self->slot_bytes);
    if (!expected)
        return lk_fail_memory(error);
    lk_tile_compress(expected, host_tile(self, self->count - 1), NULL);
    const bool is_same = memcmp(lk_coded_tile_at(tiles, self->count - 1), expected,
                                sizeof *expected + expected->bytes) == 0;
    free(expected);
    return is_same || lk_fail(error, "the GPU coded a tile wrongly");
}

static bool check_sizes(lk_coded_tiles tiles, lk_error *error)
{
    for (int i = 0; i < tiles.count; i++) {
        const size_t bytes = lk_coded_tile_at(tiles, i)->bytes;
        if (bytes == 0 || sizeof(lk_coded_tile) + bytes > tiles.slot_bytes)
            return lk_fail(error, "the GPU gave a tile the size %zu", bytes);
    }
    return true;
}

static bool run_on_gpu(const lk_compressor *self, lk_coded_tiles *tiles, lk_error *error)
{
    lk_device_frames *block = self->burst->device_frames;
    const lk_view first = lk_device_frames_view(block, 0);
    lk_rice_batch batch = {first.type, first.cols, first.pitch_bytes,
                           .slot_bytes = self->slot_bytes, .count = self->count};
    for (int i = 0; i < self->count; i++) {
        const struct lk_tile_id id = self->batch[i];
        const lk_view tile = lk_tile_of(lk_device_frames_view(block, id.frame), id.tile);
        batch.pixels[i] = tile.pixels;
        batch.rows[i] = tile.rows;
    }
    *tiles = tiles_in(self, lk_timed_rice_encode(self->gpu->rice, &batch, block, error));
    return tiles->slots &&
           (block->is_valid || lk_fail(error, "the GPU failed while it held this burst")) &&
           check_sizes(*tiles, error) && check_last_tile(self, *tiles, error);
}

static void compress_tile(void *context, int number, void *scratch)
{
    const lk_compressor *self = context;
    lk_tile_compress((lk_coded_tile *)(self->slots + number * self->slot_bytes),
                     host_tile(self, number), scratch);
}

static bool run_on_cpu(lk_compressor *self, lk_coded_tiles *tiles, lk_error *error)
{
    if (!self->slots && !(self->slots = malloc(self->capacity * self->slot_bytes)))
        return lk_fail_memory(error);
    if ((!self->pool && !(self->pool = lk_thread_pool_start(self->threads, error))) ||
        !lk_thread_pool_reserve(self->pool, self->slot_bytes, error))
        return false;
    lk_thread_pool_parallel_for(self->pool, compress_tile, self, self->count);
    *tiles = tiles_in(self, self->slots);
    for (int i = 0; i < self->count; i++)
        if (lk_coded_tile_at(*tiles, i)->bytes == 0)
            return lk_fail_memory(error);
    return true;
}

bool lk_compressor_run(lk_compressor *self, lk_coded_tiles *tiles, lk_error *error)
{
    if (self->attempt.on_gpu && !run_on_gpu(self, tiles, error))
        lk_failover_switch_to_cpu(&self->attempt, error);
    const bool ok = self->attempt.on_gpu || run_on_cpu(self, tiles, error);
    if (ok)
        lk_failover_report_progress(&self->gpu->failover, &self->attempt);
    self->count = 0;
    return ok;
}
