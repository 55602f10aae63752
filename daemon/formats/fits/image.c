#include "daemon/formats/fits/image.h"

#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/tiles.h"

/* Enough to repay gzip's start, and few enough that a small frame is shared among threads. */
enum { TILE_PIXELS = 32 * 1024 };

void lk_fits_image_clear_cards(json_t *cards, json_t *warnings)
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
    return (size_t)self->tile_count * 2 * self->word_bytes;
}

static void describe(const lk_fits_image *self, lk_preamble *preamble)
{
    const lk_format format = self->format;
    const size_t row_bytes = format.shape.cols * lk_pixel_bytes(format.type);
    char form[32];
    snprintf(form, sizeof form, "1%cB(%zu)", self->word_bytes == 4 ? 'P' : 'Q',
             self->largest_bytes);
    lk_preamble_of_table(preamble, &(lk_fits_column){"COMPRESSED_DATA", form, ""}, 1,
                         (lk_table_size){2 * self->word_bytes, self->tile_count, self->heap_bytes});
    lk_preamble_add_true(preamble, "ZIMAGE", "this table holds a compressed image");
    lk_preamble_add_integer(preamble, "ZTILE1", format.shape.cols, "columns in a tile");
    lk_preamble_add_integer(preamble, "ZTILE2", (int64_t)(self->tile_bytes / row_bytes), "rows");
    if (self->planes)
        lk_preamble_add_integer(preamble, "ZTILE3", 1, "frames");
    lk_tile_describe(preamble, format.type);
    lk_preamble_add_true(preamble, "ZSIMPLE", "unpacked, it is the primary HDU");
    lk_preamble_add_image(preamble, "Z", format, self->planes);
}

static void plan_tiles(lk_fits_image *self)
{
    const lk_shape shape = self->format.shape;
    const int rows = LK_MIN(LK_CEIL_DIV(TILE_PIXELS, shape.cols), shape.rows);
    self->tile_bytes = lk_format_bytes((lk_format){{rows, shape.cols}, self->format.type});
    self->tile_count = (int64_t)LK_CEIL_DIV(shape.rows, rows) * LK_MAX(self->planes, 1);
    /* Short words reach 2 GiB, which a cube may well pass. */
    const bool is_long =
        self->planes || self->tile_count * lk_tile_bound(self->tile_bytes) > INT32_MAX;
    self->word_bytes = is_long ? 8 : 4;
}

/* SOLARNET wants every HDU to have a name of its own. */
static bool write_primary(lk_fits_writer *primary, int fd, const json_t *cards, lk_error *error)
{
    const bool taken = strcasecmp(lk_cards_text(cards, "EXTNAME"), "PRIMARY") == 0;
    lk_preamble preamble;
    lk_preamble_of_nothing(&preamble);
    lk_preamble_add_text(&preamble, "EXTNAME", taken ? "EMPTY" : "PRIMARY", "");
    return lk_fits_begin_hdu(primary, fd, 0, &preamble, NULL, error) &&
           lk_fits_end(primary, true, error);
}

bool lk_fits_image_begin(lk_fits_image *self, int fd, lk_format format, int planes, json_t *cards,
                         lk_thread_pool *workers, lk_error *error)
{
    *self = (lk_fits_image){.workers = workers, .format = format, .planes = planes};
    if (!workers)
        return lk_fits_begin(&self->writer, fd, format, planes, cards, error);

    lk_fits_writer primary;
    lk_preamble preamble;
    plan_tiles(self);
    describe(self, &preamble);
    self->packed =
        malloc(LK_MIN(self->tile_count, LK_TILES_AT_ONCE) * lk_tile_bound(self->tile_bytes));
    const bool ok =
        (self->packed || lk_fail_memory(error)) &&
        lk_thread_pool_reserve(workers, self->tile_bytes, error) &&
        write_primary(&primary, fd, cards, error) &&
        lk_fits_begin_hdu(&self->writer, fd, lk_fits_end_of(&primary), &preamble, cards, error);
    if (!ok)
        free(self->packed);
    return ok;
}

static char *packed_tile(const lk_fits_image *self, int index)
{
    return self->packed + index * lk_tile_bound(self->tile_bytes);
}

static void compress_tile(void *context, int index, void *scratch)
{
    lk_fits_image *self = context;
    const size_t start = index * self->tile_bytes;
    self->sizes[index] = lk_tile_compress(packed_tile(self, index), self->pixels + start,
                                          LK_MIN(self->pixel_bytes - start, self->tile_bytes),
                                          self->format.type, scratch);
}

/* Puts the tiles in hand on the heap, and their rows in the table. */
static bool write_tiles(lk_fits_image *self, int count, lk_error *error)
{
    char rows[sizeof(uint64_t) * 2 * LK_TILES_AT_ONCE], *at = rows;
    const size_t first_row_at = (size_t)self->tiles_done * 2 * self->word_bytes;
    for (int i = 0; i < count; i++) {
        const size_t size = self->sizes[i];
        if (size == 0)
            return lk_fail_memory(error);
        if (!lk_fits_put_bytes(&self->writer, table_bytes(self) + self->heap_bytes,
                               packed_tile(self, i), size, error))
            return false;
        at = lk_fits_put_word(at, size, self->word_bytes);
        at = lk_fits_put_word(at, self->heap_bytes, self->word_bytes);
        self->heap_bytes += size;
        self->largest_bytes = LK_MAX(self->largest_bytes, size);
    }
    self->tiles_done += count;
    return lk_fits_put_bytes(&self->writer, first_row_at, rows, at - rows, error);
}

bool lk_fits_image_add_plane(lk_fits_image *self, const void *pixels, lk_error *error)
{
    if (!self->workers)
        return lk_fits_add_plane(&self->writer, pixels, error);

    const size_t plane_bytes = lk_format_bytes(self->format);
    for (size_t done = 0; done < plane_bytes; done += self->pixel_bytes) {
        self->pixels = (const char *)pixels + done;
        self->pixel_bytes = LK_MIN(plane_bytes - done, LK_TILES_AT_ONCE * self->tile_bytes);
        const int count = (int)LK_CEIL_DIV(self->pixel_bytes, self->tile_bytes);
        lk_thread_pool_share(self->workers, compress_tile, self, count);
        if (!write_tiles(self, count, error))
            return false;
    }
    return true;
}

bool lk_fits_image_end(lk_fits_image *self, bool ok, lk_error *error)
{
    if (self->workers) {
        lk_preamble preamble;
        describe(self, &preamble);
        lk_fits_header_amend(&self->writer.header, &preamble);
    }
    free(self->packed);
    return lk_fits_end(&self->writer, ok, error);
}
