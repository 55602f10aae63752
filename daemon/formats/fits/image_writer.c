#include "daemon/formats/fits/image_writer.h"

#include <fitsio2.h>
#include <stdlib.h>
#include <strings.h>

#include "daemon/formats/fits/cards.h"

enum {
    /* A tile is large enough to repay gzip's start-up, yet threads can share a small frame. */
    TILE_PIXELS = 32 * 1024,
    RICE_BLOCK = 32,    /* pixels that share one Rice parameter, as in cfitsio */
    FRAMING_BYTES = 64, /* more than gzip's header and trailer, or Rice's first pixel */
};

static bool is_float(lk_pixel_type type)
{
    return type == LK_FLOAT32 || type == LK_FLOAT64;
}

static void add_method_cards(lk_preamble *preamble, lk_pixel_type type)
{
    lk_preamble_add_text(preamble, "ZCMPTYPE", is_float(type) ? "GZIP_2" : "RICE_1", "lossless");
    if (is_float(type)) {
        lk_preamble_add_text(preamble, "ZQUANTIZ", "NONE", "every bit is kept");
        return;
    }
    lk_preamble_add_text(preamble, "ZNAME1", "BLOCKSIZE", "");
    lk_preamble_add_integer(preamble, "ZVAL1", RICE_BLOCK, "pixels in a block");
    lk_preamble_add_text(preamble, "ZNAME2", "BYTEPIX", "");
    lk_preamble_add_integer(preamble, "ZVAL2", (int64_t)lk_pixel_bytes(type), "bytes in a pixel");
}

/* cfitsio's Rice coders do not check their capacity. At worst they add about a bit per pixel. */
static size_t max_compressed_bytes(size_t bytes)
{
    return bytes + bytes / 2 + FRAMING_BYTES;
}

/*
 * Rice codes the numbers that an uncompressed file would hold, so unsigned pixels lose their BZERO
 * first. Like `compress_gzip`, this returns the compressed size, or 0 if out of memory.
 */
static size_t compress_rice(void *to, const void *pixels, size_t bytes, lk_pixel_type type,
                            void *numbers)
{
    const size_t width = lk_pixel_bytes(type);
    const int count = (int)(bytes / width), capacity = (int)max_compressed_bytes(bytes);
    memcpy(numbers, pixels, bytes);
    if (type == LK_UINT16)
        for (int i = 0; i < count; i++)
            ((uint16_t *)numbers)[i] ^= 1U << 15;
    if (type == LK_UINT32)
        for (int i = 0; i < count; i++)
            ((uint32_t *)numbers)[i] ^= 1U << 31;
    const int size = width == 1   ? fits_rcomp_byte(numbers, count, to, capacity, RICE_BLOCK)
                     : width == 2 ? fits_rcomp_short(numbers, count, to, capacity, RICE_BLOCK)
                                  : fits_rcomp(numbers, count, to, capacity, RICE_BLOCK);
    return LK_MAX(size, 0);
}

/* GZIP_2 takes every pixel's most significant byte, then every pixel's next, and so on. */
static size_t compress_gzip(char *to, const char *pixels, size_t bytes, size_t width,
                            char *shuffled)
{
    const size_t count = bytes / width;
    for (size_t byte = 0; byte < width; byte++)
        for (size_t i = 0; i < count; i++)
            shuffled[byte * count + i] = pixels[i * width + width - 1 - byte];
    size_t capacity = max_compressed_bytes(bytes), size = 0;
    int status = 0;
    compress2mem_from_mem(shuffled, bytes, &to, &capacity, NULL, &size, &status);
    return status == 0 ? size : 0;
}

void lk_fits_image_remove_structural_cards(json_t *cards, json_t *warnings)
{
    static const char *const names[] = {"ZSCALE", "ZZERO", "ZTABLE"};
    for (int i = 0; i < LK_LENGTH(names); i++) {
        const json_t *value = lk_cards_value(cards, names[i]);
        if (!value)
            continue;
        lk_warn(warnings, "card %s was left out: it is structural in a compressed file", names[i]);
        lk_cards_add_as_comment(cards, names[i], value, warnings);
        json_object_del(cards, names[i]);
    }
}

static size_t table_bytes(const lk_fits_image *self)
{
    return (size_t)self->tile_count * 2 * self->descriptor_bytes;
}

static void make_preamble(const lk_fits_image *self, lk_preamble *preamble)
{
    const lk_format format = self->format;
    const size_t row_bytes = format.shape.cols * lk_pixel_bytes(format.type);
    char form[32];
    snprintf(form, sizeof form, "1%cB(%zu)", self->descriptor_bytes == 4 ? 'P' : 'Q',
             self->max_tile_bytes);
    lk_preamble_of_table(
        preamble, &(lk_fits_column){"COMPRESSED_DATA", form, ""}, 1,
        (lk_table_size){2 * self->descriptor_bytes, self->tile_count, self->heap_bytes});
    lk_preamble_add_true(preamble, "ZIMAGE", "this table holds a compressed image");
    lk_preamble_add_integer(preamble, "ZTILE1", format.shape.cols, "columns in a tile");
    lk_preamble_add_integer(preamble, "ZTILE2", (int64_t)(self->tile_bytes / row_bytes), "rows");
    if (self->planes)
        lk_preamble_add_integer(preamble, "ZTILE3", 1, "frames");
    add_method_cards(preamble, format.type);
    lk_preamble_add_true(preamble, "ZSIMPLE", "unpacked, it is the primary HDU");
    lk_preamble_add_image(preamble, true, format, self->planes);
}

static void plan_tiles(lk_fits_image *self)
{
    const lk_shape shape = self->format.shape;
    const int rows = LK_MIN(LK_CEIL_DIV(TILE_PIXELS, shape.cols), shape.rows);
    self->tile_bytes = lk_format_bytes((lk_format){{rows, shape.cols}, self->format.type});
    self->tile_count = (int64_t)LK_CEIL_DIV(shape.rows, rows) * LK_MAX(self->planes, 1);
    /* 32-bit descriptors reach only 2 GiB, which a cube may exceed. */
    const bool needs_64_bits =
        self->planes || self->tile_count * max_compressed_bytes(self->tile_bytes) > INT32_MAX;
    self->descriptor_bytes = needs_64_bits ? 8 : 4;
}

/* SOLARNET wants every HDU to have a name of its own. */
static bool write_primary(lk_fits_writer *primary, int fd, const json_t *cards, lk_error *error)
{
    const bool name_is_taken = strcasecmp(lk_cards_text(cards, "EXTNAME"), "PRIMARY") == 0;
    lk_preamble preamble;
    lk_preamble_of_empty_primary(&preamble);
    lk_preamble_add_text(&preamble, "EXTNAME", name_is_taken ? "EMPTY" : "PRIMARY", "");
    return lk_fits_begin_hdu(primary, fd, 0, &preamble, NULL, error) &&
           lk_fits_end(primary, true, error);
}

bool lk_fits_image_begin(lk_fits_image *self, int fd, lk_format format, int planes, json_t *cards,
                         lk_thread_pool *pool, lk_error *error)
{
    *self = (lk_fits_image){.pool = pool, .format = format, .planes = planes};
    if (!pool)
        return lk_fits_begin(&self->writer, fd, format, planes, cards, error);

    lk_fits_writer primary;
    lk_preamble preamble;
    plan_tiles(self);
    make_preamble(self, &preamble);
    self->compressed = malloc(LK_MIN(self->tile_count, LK_TILES_PER_BATCH) *
                              max_compressed_bytes(self->tile_bytes));
    const bool ok = (self->compressed || lk_fail_memory(error)) &&
                    lk_thread_pool_reserve(pool, self->tile_bytes, error) &&
                    write_primary(&primary, fd, cards, error) &&
                    lk_fits_begin_hdu(&self->writer, fd, lk_fits_next_hdu_offset(&primary),
                                      &preamble, cards, error);
    if (!ok)
        free(self->compressed);
    return ok;
}

static char *compressed_tile(const lk_fits_image *self, int index)
{
    return self->compressed + index * max_compressed_bytes(self->tile_bytes);
}

static void compress_tile(void *context, int index, void *scratch)
{
    lk_fits_image *self = context;
    const size_t start = index * self->tile_bytes;
    const size_t bytes = LK_MIN(self->pixel_bytes - start, self->tile_bytes);
    const lk_pixel_type type = self->format.type;
    char *to = compressed_tile(self, index);
    self->compressed_sizes[index] =
        is_float(type)
            ? compress_gzip(to, self->pixels + start, bytes, lk_pixel_bytes(type), scratch)
            : compress_rice(to, self->pixels + start, bytes, type, scratch);
}

/* Appends the current batch of tiles to the heap, and writes their rows of the table. */
static bool write_tiles(lk_fits_image *self, int count, lk_error *error)
{
    char rows[sizeof(uint64_t) * 2 * LK_TILES_PER_BATCH], *at = rows;
    const size_t first_row_at = (size_t)self->tiles_done * 2 * self->descriptor_bytes;
    for (int i = 0; i < count; i++) {
        const size_t size = self->compressed_sizes[i];
        if (size == 0)
            return lk_fail_memory(error);
        if (!lk_fits_put_bytes(&self->writer, table_bytes(self) + self->heap_bytes,
                               compressed_tile(self, i), size, error))
            return false;
        at = lk_fits_put_integer(at, size, self->descriptor_bytes);
        at = lk_fits_put_integer(at, self->heap_bytes, self->descriptor_bytes);
        self->heap_bytes += size;
        self->max_tile_bytes = LK_MAX(self->max_tile_bytes, size);
    }
    self->tiles_done += count;
    return lk_fits_put_bytes(&self->writer, first_row_at, rows, at - rows, error);
}

bool lk_fits_image_add_plane(lk_fits_image *self, const void *pixels, lk_error *error)
{
    if (!self->pool)
        return lk_fits_add_plane(&self->writer, pixels, error);

    const size_t plane_bytes = lk_format_bytes(self->format);
    for (size_t done = 0; done < plane_bytes; done += self->pixel_bytes) {
        self->pixels = (const char *)pixels + done;
        self->pixel_bytes = LK_MIN(plane_bytes - done, LK_TILES_PER_BATCH * self->tile_bytes);
        const int count = (int)LK_CEIL_DIV(self->pixel_bytes, self->tile_bytes);
        lk_thread_pool_parallel_for(self->pool, compress_tile, self, count);
        if (!write_tiles(self, count, error))
            return false;
    }
    return true;
}

bool lk_fits_image_end(lk_fits_image *self, bool ok, lk_error *error)
{
    if (self->pool) {
        lk_preamble preamble;
        make_preamble(self, &preamble);
        lk_fits_header_set_preamble(&self->writer.header, &preamble);
    }
    free(self->compressed);
    return lk_fits_end(&self->writer, ok, error);
}
