#include "daemon/formats/fits/image_writer.h"

#include <strings.h>

#include "daemon/formats/fits/cards.h"

static void add_method_cards(lk_preamble *preamble, lk_pixel_type type)
{
    const bool is_rice = lk_tiles_use_rice(type);
    lk_preamble_add_text(preamble, "ZCMPTYPE", is_rice ? "RICE_1" : "GZIP_2", "lossless");
    if (!is_rice) {
        lk_preamble_add_text(preamble, "ZQUANTIZ", "NONE", "every bit is kept");
        return;
    }
    lk_preamble_add_text(preamble, "ZNAME1", "BLOCKSIZE", "");
    lk_preamble_add_integer(preamble, "ZVAL1", LK_RICE_BLOCK, "pixels in a block");
    lk_preamble_add_text(preamble, "ZNAME2", "BYTEPIX", "");
    lk_preamble_add_integer(preamble, "ZVAL2", (int64_t)lk_pixel_bytes(type), "bytes in a pixel");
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
    char form[32];
    snprintf(form, sizeof form, "1%cB(%zu)", self->descriptor_bytes == 4 ? 'P' : 'Q',
             self->max_tile_bytes);
    lk_preamble_of_table(
        preamble, &(lk_fits_column){"COMPRESSED_DATA", form, ""}, 1,
        (lk_table_size){2 * self->descriptor_bytes, self->tile_count, self->heap_bytes});
    lk_preamble_add_true(preamble, "ZIMAGE", "this table holds a compressed image");
    lk_preamble_add_integer(preamble, "ZTILE1", format.shape.cols, "columns in a tile");
    lk_preamble_add_integer(preamble, "ZTILE2", lk_tile_rows(format.shape), "rows");
    if (self->planes)
        lk_preamble_add_integer(preamble, "ZTILE3", 1, "frames");
    add_method_cards(preamble, format.type);
    lk_preamble_add_true(preamble, "ZSIMPLE", "unpacked, it is the primary HDU");
    lk_preamble_add_image(preamble, true, format, self->planes);
}

static void plan_tiles(lk_fits_image *self)
{
    self->tile_count = (int64_t)lk_tile_count(self->format.shape) * LK_MAX(self->planes, 1);
    /* 32-bit descriptors reach only 2 GiB, which a cube may exceed. */
    const bool needs_64_bits =
        self->planes || self->tile_count * lk_tile_max_bytes(self->format) > INT32_MAX;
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
                         bool is_compressed, lk_error *error)
{
    *self = (lk_fits_image){.is_compressed = is_compressed, .format = format, .planes = planes};
    if (!is_compressed)
        return lk_fits_begin(&self->writer, fd, format, planes, cards, error);

    lk_fits_writer primary;
    lk_preamble preamble;
    plan_tiles(self);
    make_preamble(self, &preamble);
    return write_primary(&primary, fd, cards, error) &&
           lk_fits_begin_hdu(&self->writer, fd, lk_fits_next_hdu_offset(&primary), &preamble, cards,
                             error);
}

bool lk_fits_image_add_plane(lk_fits_image *self, const void *pixels, lk_error *error)
{
    return lk_fits_add_plane(&self->writer, pixels, error);
}

bool lk_fits_image_add_tiles(lk_fits_image *self, lk_coded_tiles tiles, lk_error *error)
{
    char rows[sizeof(uint64_t) * 2 * LK_RICE_MAX_TILES], *at = rows;
    const size_t first_row_at = (size_t)self->tiles_done * 2 * self->descriptor_bytes;
    for (int i = 0; i < tiles.count; i++) {
        const lk_coded_tile *tile = lk_coded_tile_at(tiles, i);
        if (!lk_fits_put_bytes(&self->writer, table_bytes(self) + self->heap_bytes, tile->code,
                               tile->bytes, error))
            return false;
        at = lk_fits_put_integer(at, tile->bytes, self->descriptor_bytes);
        at = lk_fits_put_integer(at, self->heap_bytes, self->descriptor_bytes);
        self->heap_bytes += tile->bytes;
        self->max_tile_bytes = LK_MAX(self->max_tile_bytes, tile->bytes);
    }
    self->tiles_done += tiles.count;
    return lk_fits_put_bytes(&self->writer, first_row_at, rows, at - rows, error);
}

bool lk_fits_image_end(lk_fits_image *self, bool ok, lk_error *error)
{
    if (self->is_compressed) {
        lk_preamble preamble;
        make_preamble(self, &preamble);
        lk_fits_header_set_preamble(&self->writer.header, &preamble);
    }
    return lk_fits_end(&self->writer, ok, error);
}
