/*
 * The suite of kernels/rice. cfitsio is the reference: its decoder must give back every pixel, and
 * its coder must give the same bytes.
 */
#include <fitsio2.h>
#include <string.h>

#include "kernels/cpu/backend.h"
#include "kernels/rice/cpu.h"
#include "tests/conformance/alloc.h"
#include "tests/conformance/backends.h"
#include "tests/conformance/suites.h"

/* A case has one tile of each content. */
typedef enum content {
    CONSTANT,
    ANY_BITS,
    EXTREMES,    /* the greatest differences, and those that wrap around */
    SPIKES,      /* one large difference in a quiet block, which gives the longest runs of zeros */
    STEPS,       /* equal differences, at and around each threshold between two splits */
    MIXED_NOISE, /* of another strength every few pixels */
    NOISE,       /* This and each later number is noise of one more bit. */
    CONTENTS = NOISE + 32
} content;

enum { GUARD_BYTES = 16, GUARD = 0xa5 };

typedef struct test_case {
    lk_format format; /* of a tile, but every second tile lacks a row if it has several */
    int width;
    size_t pitch_bytes, tile_bytes, slot_bytes;
    char *pixels;
} test_case;

static uint32_t random_bits(uint64_t *state, int bits)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return bits ? (uint32_t)(*state >> (64 - bits)) : 0;
}

static uint32_t next_pixel(int kind, uint32_t before, int i, int bits, uint64_t *state)
{
    const uint32_t half = 1U << (bits - 1), extremes[] = {0, half - 1, half, 2 * half - 1};
    const int block = i / LK_RICE_BLOCK;
    switch (kind) {
    case CONSTANT:
        return 77;
    case ANY_BITS:
        return random_bits(state, 32);
    case EXTREMES:
        return extremes[random_bits(state, 2)];
    case SPIKES:
        return before + (i % LK_RICE_BLOCK == block % 31 ? random_bits(state, block % bits) : 0);
    case STEPS:
        return before + (1U << block % bits) +
               (i % LK_RICE_BLOCK ? 0 : random_bits(state, 5) - LK_RICE_BLOCK / 4);
    case MIXED_NOISE:
        return half + random_bits(state, i / 5 % (bits + 1));
    default:
        return half - 1 + random_bits(state, (kind - NOISE) % bits + 1);
    }
}

static lk_view tile_at(const test_case *self, const char *pixels, int number)
{
    const lk_shape shape = self->format.shape;
    return (lk_view){pixels + number * self->tile_bytes, self->pitch_bytes,
                     shape.rows - (shape.rows > 1 && number % 2), shape.cols, self->format.type};
}

/* The rows are padded with bytes that no coder may take for pixels. */
static test_case make_case(lk_format format)
{
    const int width = (int)lk_pixel_bytes(format.type), cols = format.shape.cols;
    test_case self = {format, width,
                      .pitch_bytes = LK_ROUND_UP((size_t)cols * width, LK_DEVICE_ROW_ALIGNMENT)};
    self.tile_bytes = self.pitch_bytes * format.shape.rows;
    self.slot_bytes = lk_rice_slot_bytes(lk_pixel_count(format.shape), width);
    self.pixels =
        memset(calloc_or_abort(CONTENTS, self.tile_bytes), GUARD, CONTENTS * self.tile_bytes);
    uint64_t state = cols;
    for (int kind = 0; kind < CONTENTS; kind++) {
        const lk_view tile = tile_at(&self, self.pixels, kind);
        uint32_t pixel = 0;
        for (int i = 0; i < tile.rows * cols; i++) {
            pixel = next_pixel(kind, pixel, i, 8 * width, &state);
            memcpy((char *)lk_view_row(tile, i / cols) + (size_t)(i % cols) * width, &pixel, width);
        }
    }
    return self;
}

/* Returns the numbers that an uncompressed FITS file would hold. The caller frees them. */
static void *fits_numbers(lk_view tile, int width)
{
    uint8_t *numbers = calloc_or_abort((size_t)tile.rows * tile.cols, width);
    for (int row = 0; row < tile.rows; row++)
        memcpy(numbers + (size_t)row * tile.cols * width, lk_view_row(tile, row),
               (size_t)tile.cols * width);
    for (int i = 0; (tile.type == LK_UINT16 || tile.type == LK_UINT32) && i < tile.rows * tile.cols;
         i++)
        numbers[(i + 1) * width - 1] ^= 0x80;
    return numbers;
}

static bool check_tile(lk_view tile, lk_coded_tile *coded, int width, lk_error *error)
{
    const int count = tile.rows * tile.cols, capacity = 2 * count * width + 64;
    const int bytes = (int)coded->bytes;
    void *numbers = fits_numbers(tile, width), *decoded = calloc_or_abort(count, width);
    unsigned char *code = calloc_or_abort(capacity, 1);
    const int expected = width == 1   ? fits_rcomp_byte(numbers, count, code, capacity, 32)
                         : width == 2 ? fits_rcomp_short(numbers, count, code, capacity, 32)
                                      : fits_rcomp(numbers, count, code, capacity, 32);
    const bool ok =
        (bytes == expected || lk_fail(error, "%d bytes, and cfitsio has %d", bytes, expected)) &&
        (memcmp(coded->code, code, bytes) == 0 || lk_fail(error, "not cfitsio's bytes")) &&
        ((width == 1   ? fits_rdecomp_byte(coded->code, bytes, decoded, count, 32)
          : width == 2 ? fits_rdecomp_short(coded->code, bytes, decoded, count, 32)
                       : fits_rdecomp(coded->code, bytes, decoded, count, 32)) == 0 ||
         lk_fail(error, "cfitsio cannot decode it")) &&
        (memcmp(decoded, numbers, (size_t)count * width) == 0 ||
         lk_fail(error, "cfitsio decodes other pixels"));
    free(numbers);
    free(decoded);
    free(code);
    return ok;
}

/* The slots go to the GPU too, so that it finds them dirty and their guard can be checked. */
static bool encode_on_gpu(lk_backend *backend, const test_case *self, char *slots, lk_error *error)
{
    const lk_backend_ops *ops = backend->ops;
    const size_t pixel_bytes = CONTENTS * self->tile_bytes;
    const size_t slot_bytes = CONTENTS * self->slot_bytes + GUARD_BYTES;
    char *pixels = ops->alloc(backend, pixel_bytes, error);
    lk_rice_batch batch = {self->format.type, self->format.shape.cols,
                           self->pitch_bytes, ops->alloc(backend, slot_bytes, error),
                           self->slot_bytes,  .count = CONTENTS};
    for (int i = 0; pixels && i < CONTENTS; i++) {
        batch.pixels[i] = tile_at(self, pixels, i).pixels;
        batch.rows[i] = tile_at(self, pixels, i).rows;
    }
    const bool ok = pixels && batch.slots &&
                    ops->copy(backend, pixels, self->pixels, pixel_bytes, error) &&
                    ops->copy(backend, batch.slots, slots, slot_bytes, error) &&
                    ops->rice_encode(backend, &batch, error) &&
                    ops->copy(backend, slots, batch.slots, slot_bytes, error);
    ops->free(backend, batch.slots);
    ops->free(backend, pixels);
    return ok;
}

/* The last slot is filled first, so that a tile which overruns its slot spoils the next. */
static bool encode_on_cpu(const lk_backend *backend, const test_case *self, char *slots)
{
    for (int i = CONTENTS - 1; i >= 0; i--)
        lk_rice_encode((lk_coded_tile *)(slots + i * self->slot_bytes),
                       tile_at(self, self->pixels, i), lk_cpu_simd(backend));
    return true;
}

static bool run_case(lk_backend *backend, const void *context, double *max_error, lk_error *error)
{
    const test_case *self = context;
    const size_t bytes = CONTENTS * self->slot_bytes;
    char *slots = memset(calloc_or_abort(bytes + GUARD_BYTES, 1), GUARD, bytes + GUARD_BYTES);
    *max_error = 0;
    bool ok = backend->ops->rice_encode ? encode_on_gpu(backend, self, slots, error)
                                        : encode_on_cpu(backend, self, slots);
    for (int i = 0; ok && i < CONTENTS; i++)
        ok = check_tile(tile_at(self, self->pixels, i),
                        (lk_coded_tile *)(slots + i * self->slot_bytes), self->width, error) ||
             lk_fail_prefix(error, "content %d", i);
    for (int i = 0; ok && i < GUARD_BYTES; i++)
        ok = (uint8_t)slots[bytes + i] == GUARD || lk_fail(error, "it wrote beyond the last slot");
    free(slots);
    return ok;
}

void rice_suite(bool quick)
{
    /*
     * Their last blocks are of many lengths, and blocks span from one row to 32. The last two are a
     * tile of the reference frame, and the largest that a frame can have.
     */
    static const lk_shape shapes[] = {{1, 1},   {1, 2},    {1, 31},    {1, 32},
                                      {1, 33},  {3, 3},    {70, 1},    {5, 205},
                                      {4, 256}, {33, 251}, {13, 2560}, {3, 16383}};
    for (lk_pixel_type type = 0; type < LK_FLOAT32; type++) {
        for (int i = 0; i < LK_LENGTH(shapes); i++) {
            const lk_format format = {shapes[i], type};
            if (format.shape.cols > 1000 && (quick || type == LK_INT16 || type == LK_INT32))
                continue;
            test_case self = make_case(format);
            backends_run_case("rice", run_case, &self, "%d x %d of %s", shapes[i].rows,
                              shapes[i].cols, lk_pixel_type_names[type]);
            free(self.pixels);
        }
    }
}
