#include "tools/lucky/commands/export/picture.h"

#include <png.h>
#include <stdlib.h>
#include <tiffio.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/frame_cards.h"

enum { DESCRIPTION_SIZE = 256 };

void lk_grey_scale_widen(lk_grey_scale *self, const float *pixels, lk_shape shape)
{
    for (size_t i = 0; i < lk_pixel_count(shape); i++) {
        if (lk_is_finite(pixels[i])) {
            self->black = LK_MIN(self->black, pixels[i]);
            self->white = LK_MAX(self->white, pixels[i]);
        }
    }
}

static bool is_bottom_up(const lk_picture *self)
{
    return lk_pixel_layout_of_cards(self->cards).row_order == LK_BOTTOM_UP;
}

/* Returns the grey levels from the top row down, which the caller frees; or NULL. */
static void *render(const lk_picture *self, lk_pixel_type type, lk_error *error)
{
    const lk_shape shape = self->shape;
    const double range = self->scale.white - self->scale.black,
                 gain = range > 0 ? (type == LK_UINT8 ? UINT8_MAX : UINT16_MAX) / range : 0;
    const bool flips = is_bottom_up(self);
    void *levels = lk_alloc_zeroed(lk_format_bytes((lk_format){shape, type}), error);
    for (int row = 0; levels && row < shape.rows; row++) {
        const float *from =
            self->pixels + (size_t)(flips ? shape.rows - 1 - row : row) * shape.cols;
        for (int col = 0; col < shape.cols; col++)
            if (lk_is_finite(from[col]))
                lk_pixel_put(levels, (size_t)row * shape.cols + col, type,
                             (from[col] - self->scale.black) * gain);
    }
    return levels;
}

/* Writes the colours of the rendered picture's first 2 x 2 pixels, or "" if no card gives them. */
static void find_pattern(const lk_picture *self, char pattern[LK_PATTERN_SIZE])
{
    char stored[LK_PATTERN_SIZE];
    lk_bayer_pattern_of_cards(self->cards, stored);
    const int row = (lk_cards_number(self->cards, "YBAYROFF", 0) == 1) ^
                    (is_bottom_up(self) && self->shape.rows % 2 == 0),
              col = lk_cards_number(self->cards, "XBAYROFF", 0) == 1;
    memset(pattern, 0, LK_PATTERN_SIZE);
    for (int i = 0; stored[0] && i < LK_PATTERN_SIZE - 1; i++)
        pattern[i] = stored[i ^ (2 * row + col)];
}

static void describe(const lk_picture *self, char text[DESCRIPTION_SIZE])
{
    char pattern[LK_PATTERN_SIZE];
    find_pattern(self, pattern);
    snprintf(text, DESCRIPTION_SIZE, "black=%.9g\nwhite=%.9g\n", self->scale.black,
             self->scale.white);
    if (self->time[0])
        lk_append(text, DESCRIPTION_SIZE, "time=%s\n", self->time);
    if (pattern[0])
        lk_append(text, DESCRIPTION_SIZE, "bayer=%s\n", pattern);
}

/* The libraries close the descriptor that they are given, so each gets a duplicate of `fd`. */
typedef bool encoder(int fd, lk_shape shape, uint16_t *levels, char *description);

static bool encode_tiff(int fd, lk_shape shape, uint16_t *levels, char *description)
{
    TIFF *tiff = TIFFFdOpen(dup(fd), "picture", "w");
    if (!tiff)
        return false;
    TIFFSetField(tiff, TIFFTAG_IMAGEWIDTH, shape.cols);
    TIFFSetField(tiff, TIFFTAG_IMAGELENGTH, shape.rows);
    TIFFSetField(tiff, TIFFTAG_BITSPERSAMPLE, 16);
    TIFFSetField(tiff, TIFFTAG_SAMPLESPERPIXEL, 1);
    TIFFSetField(tiff, TIFFTAG_PHOTOMETRIC, PHOTOMETRIC_MINISBLACK);
    TIFFSetField(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    TIFFSetField(tiff, TIFFTAG_ORIENTATION, ORIENTATION_TOPLEFT);
    TIFFSetField(tiff, TIFFTAG_ROWSPERSTRIP, shape.rows);
    TIFFSetField(tiff, TIFFTAG_IMAGEDESCRIPTION, description);
    const tmsize_t bytes = (tmsize_t)(lk_pixel_count(shape) * sizeof *levels);
    const bool ok = TIFFWriteEncodedStrip(tiff, 0, levels, bytes) == bytes && TIFFFlush(tiff);
    TIFFClose(tiff);
    return ok;
}

/* libpng reports a failure by a long jump. */
static bool write_png(png_structp png, png_infop info, lk_shape shape, const uint16_t *levels,
                      char *description)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_IHDR(png, info, shape.cols, shape.rows, 16, PNG_COLOR_TYPE_GRAY, PNG_INTERLACE_NONE,
                 PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    png_set_text(
        png, info,
        &(png_text){PNG_TEXT_COMPRESSION_NONE, (char[]){"Description"}, .text = description}, 1);
    png_set_compression_level(png, 1); /* Noisy pixels gain little from more. */
    png_write_info(png, info);
    png_set_swap(png);
    for (int row = 0; row < shape.rows; row++)
        png_write_row(png, (png_const_bytep)(levels + (size_t)row * shape.cols));
    png_write_end(png, NULL);
    return true;
}

static bool encode_png(int fd, lk_shape shape, uint16_t *levels, char *description)
{
    FILE *file = fdopen(dup(fd), "w");
    png_structp png = png_create_write_struct(PNG_LIBPNG_VER_STRING, NULL, NULL, NULL);
    png_infop info = png_create_info_struct(png);
    png_init_io(png, file);
    const bool ok = file && info && write_png(png, info, shape, levels, description);
    png_destroy_write_struct(&png, &info);
    return file && fclose(file) == 0 && ok;
}

static bool save(const lk_picture *self, encoder *encode, const char *path, lk_error *error)
{
    char description[DESCRIPTION_SIZE];
    describe(self, description);
    uint16_t *levels = render(self, LK_UINT16, error);
    const int fd = levels ? lk_output_begin(path, error) : -1;
    const bool ok = fd >= 0 && lk_part_end(NULL, fd,
                                           encode(fd, self->shape, levels, description) ||
                                               lk_fail_errno(error, "write failed"),
                                           path, LK_SAVE_NEW, error);
    free(levels);
    return ok;
}

bool lk_picture_save_tiff(const lk_picture *self, const char *path, lk_error *error)
{
    return save(self, encode_tiff, path, error);
}

bool lk_picture_save_png(const lk_picture *self, const char *path, lk_error *error)
{
    return save(self, encode_png, path, error);
}

bool lk_movie_add(lk_movie *self, const lk_picture *picture, lk_error *error)
{
    const lk_format format = {picture->shape, self->is_8_bit ? LK_UINT8 : LK_UINT16};
    if (!self->is_open) {
        char pattern[LK_PATTERN_SIZE];
        find_pattern(picture, pattern);
        const int fd = lk_output_begin(self->path, error);
        if (fd < 0)
            return false;
        self->is_open = true;
        if (!lk_ser_begin(&self->writer, fd, format, pattern, picture->cards, error))
            return false;
    }
    void *levels = render(picture, format.type, error);
    const bool ok = levels && lk_ser_add(&self->writer, levels, picture->time, error);
    free(levels);
    return ok;
}

bool lk_movie_end(lk_movie *self, bool ok, lk_error *error)
{
    return self->is_open && lk_part_end(NULL, self->writer.fd, lk_ser_end(&self->writer, ok, error),
                                        self->path, LK_SAVE_NEW, error);
}
