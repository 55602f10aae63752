#include "daemon/formats/array.h"

#include <byteswap.h>
#include <stdlib.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/frame_cards.h"

/* Rows are copied, swapped and hashed in bands of this size, which stay in a level-2 cache. */
enum { BAND_BYTES = 256 * 1024 };

struct lk_array_reader {
    const lk_array *array;
    lk_pixel_layout pixel_layout; /* of the first frame */
    bool names_third_axis;

    const char *given_cards; /* what `cards` and `time` were made from */
    char *cards;
    char time[LK_TIME_SIZE];
};

/* Returns new clean cards, or NULL if out of memory. No header is written, so nothing warns. */
static json_t *clean_cards(const char *text)
{
    json_t *given = json_loads(text, 0, NULL), *warnings = json_array();
    json_t *cards = lk_cards_clean(given, warnings);
    json_decref(warnings);
    json_decref(given);
    return cards;
}

lk_array_reader *lk_array_open(const lk_array *array, lk_error *error)
{
    json_t *cards = clean_cards(array->frames[0].cards);
    lk_array_reader *self = cards ? malloc(sizeof *self) : NULL;
    if (self)
        *self = (lk_array_reader){array, lk_pixel_layout_of_cards(cards),
                                  .names_third_axis = lk_cards_text(cards, "CTYPE3")[0]};
    else
        lk_error_set(error, "out of memory");
    json_decref(cards);
    return self;
}

void lk_array_close(lk_array_reader *self)
{
    if (self)
        free(self->cards);
    free(self);
}

lk_file_info lk_array_file_info(const lk_array_reader *self)
{
    return (lk_file_info){self->array->format, self->pixel_layout, self->array->count};
}

bool lk_array_may_be_rgb(const lk_array_reader *self)
{
    return self->array->count == 3 && !self->names_third_axis;
}

static bool load_cards(lk_array_reader *self, const char *given, lk_error *error)
{
    if (self->cards && given == self->given_cards)
        return true;
    json_t *cards = clean_cards(given);
    lk_fits_start_utc(cards, self->time);
    free(self->cards);
    self->cards = json_dumps(cards, JSON_COMPACT);
    self->given_cards = given;
    json_decref(cards);
    return self->cards || lk_fail_memory(error);
}

LK_INLINE void copy_spaced(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                           int count, size_t bytes)
{
    for (int i = 0; i < count; i++)
        memcpy(to + i * to_stride, from + i * from_stride, bytes);
}

/* Copies a row or a column of pixels of `bytes` each. A constant size makes each a single move. */
static void copy_line(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride,
                      int count, ptrdiff_t bytes)
{
    if (to_stride == bytes && from_stride == bytes)
        memcpy(to, from, count * bytes);
    else if (bytes == sizeof(uint8_t))
        copy_spaced(to, to_stride, from, from_stride, count, sizeof(uint8_t));
    else if (bytes == sizeof(uint16_t))
        copy_spaced(to, to_stride, from, from_stride, count, sizeof(uint16_t));
    else if (bytes == sizeof(uint32_t))
        copy_spaced(to, to_stride, from, from_stride, count, sizeof(uint32_t));
    else
        copy_spaced(to, to_stride, from, from_stride, count, sizeof(uint64_t));
}

static void swap_bytes(void *pixels, size_t count, size_t bytes)
{
    for (size_t i = 0; bytes == sizeof(uint16_t) && i < count; i++)
        ((uint16_t *)pixels)[i] = bswap_16(((uint16_t *)pixels)[i]);
    for (size_t i = 0; bytes == sizeof(uint32_t) && i < count; i++)
        ((uint32_t *)pixels)[i] = bswap_32(((uint32_t *)pixels)[i]);
    for (size_t i = 0; bytes == sizeof(uint64_t) && i < count; i++)
        ((uint64_t *)pixels)[i] = bswap_64(((uint64_t *)pixels)[i]);
}

/* Copies the rows that `band` describes, going along the axis whose pixels lie closer together. */
static void copy_band(char *to, const lk_array_frame *from, int first_row, lk_format band)
{
    const ptrdiff_t bytes = (ptrdiff_t)lk_pixel_bytes(band.type), pitch = band.shape.cols * bytes;
    const char *start = from->pixels + first_row * from->row_stride;
    if (labs(from->col_stride) <= labs(from->row_stride))
        for (int row = 0; row < band.shape.rows; row++)
            copy_line(to + row * pitch, bytes, start + row * from->row_stride, from->col_stride,
                      band.shape.cols, bytes);
    else
        for (int col = 0; col < band.shape.cols; col++)
            copy_line(to + col * bytes, pitch, start + col * from->col_stride, from->row_stride,
                      band.shape.rows, bytes);
    if (from->is_swapped)
        swap_bytes(to, lk_pixel_count(band.shape), bytes);
}

static bool copy_frame(char *to, const lk_array_frame *from, lk_format format, lk_digest *digest,
                       lk_error *error)
{
    lk_digester *digester = lk_digester_new();
    if (!digester)
        return lk_fail_memory(error);
    const size_t pitch = format.shape.cols * lk_pixel_bytes(format.type);
    const int band_rows = (int)LK_CEIL_DIV(BAND_BYTES, pitch);
    for (int row = 0; row < format.shape.rows; row += band_rows) {
        const lk_format band = {{LK_MIN(band_rows, format.shape.rows - row), format.shape.cols},
                                format.type};
        copy_band(to + row * pitch, from, row, band);
        lk_digester_add(digester, to + row * pitch, lk_format_bytes(band));
    }
    *digest = lk_digester_end(digester);
    return true;
}

/* Works like `copy_frame`, but converts the pixels to the type of `frame`. */
static bool convert_frame(void *to, const lk_array_frame *from, lk_format format, lk_frame *frame,
                          lk_error *error)
{
    char *own = lk_alloc_zeroed(lk_format_bytes(format), error);
    const bool ok = own && copy_frame(own, from, format, &frame->digest, error);
    for (size_t i = 0; ok && i < lk_pixel_count(format.shape); i++)
        lk_pixel_put(to, i, frame->format.type, lk_pixel(own, i, format.type));
    if (ok)
        frame->digest = lk_digest_of(to, lk_format_bytes(frame->format));
    free(own);
    return ok;
}

bool lk_array_read(lk_array_reader *self, int64_t number, void *pixels, lk_frame *frame,
                   lk_error *error)
{
    const lk_array_frame *from = &self->array->frames[number];
    const lk_format format = self->array->format;
    if (!load_cards(self, from->cards, error))
        return false;
    frame->pixels = pixels;
    frame->cards = self->cards;
    frame->pixel_layout.is_mono = self->pixel_layout.is_mono;
    frame->pixel_layout.unusable = self->pixel_layout.unusable;
    memcpy(frame->time, self->time, sizeof frame->time);
    return frame->format.type == format.type
               ? copy_frame(pixels, from, format, &frame->digest, error)
               : convert_frame(pixels, from, format, frame, error);
}
