/* Tests that cfitsio can read back what the FITS writer writes. */
#include "daemon/formats/fits/writer.h"

#include <fitsio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "tests/support/check.h"
#include "tests/support/scratch.h"

/* An image (no planes) or a cube, and the file in memory that it is written to. */
typedef struct sample {
    lk_format format;
    int planes, fd;
    size_t count; /* of pixels */
    char *pixels;
} sample;

static lk_error error;
static int straddling_writes; /* counts writes that cross a multiple of 256 KiB in their file */

/* This replaces the C library's `pwrite`. */
ssize_t pwrite(int fd, const void *buf, size_t n, off_t offset)
{
    straddling_writes += n > 0 && (size_t)offset >> 18 != (offset + n - 1) >> 18;
    return syscall(SYS_pwrite64, fd, buf, n, offset);
}

/* Makes random pixels that include the extremes of an integer type. */
static sample sample_make(lk_format format, int planes)
{
    sample self = {.format = format, .planes = planes, .fd = memfd_create("fits", 0)};
    uint64_t seed = 1;
    self.count = (size_t)format.shape.rows * format.shape.cols * LK_MAX(planes, 1);
    self.pixels = test_malloc(self.count * lk_pixel_bytes(format.type));
    for (size_t i = 0; i < self.count; i++) {
        const double size = ldexp(1, random_below(&seed, 32));
        lk_pixel_put(self.pixels, i, format.type, size * (random_below(&seed, 1000) - 300) / 700);
    }
    lk_pixel_put(self.pixels, 0, format.type, -1e30);
    lk_pixel_put(self.pixels, self.count - 1, format.type, 1e30);
    return self;
}

static void sample_free(sample *self)
{
    test_free(self->pixels);
    close(self->fd);
}

static bool sample_write(const sample *self, json_t *cards)
{
    lk_fits_writer writer;
    if (!lk_fits_begin(&writer, self->fd, self->format, self->planes, cards, &error))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < LK_MAX(self->planes, 1); i++)
        ok = lk_fits_add_plane(&writer, self->pixels + i * lk_format_bytes(self->format), &error);
    return lk_fits_end(&writer, ok, &error);
}

/* Opens the file, which must be whole blocks and match both of its checksums. */
static fitsfile *sample_open(const sample *self)
{
    fitsfile *file = NULL;
    int status = 0, data_ok = 0, all_ok = 0;
    assert_int_equal(lseek(self->fd, 0, SEEK_END) % LK_FITS_BLOCK, 0);
    fits_open_diskfile(&file, lk_path_of("/proc/self/fd/%d", self->fd).text, READONLY, &status);
    assert_int_equal(status, 0);
    fits_verify_chksum(file, &data_ok, &all_ok, &status);
    assert_int_equal(data_ok, 1);
    assert_int_equal(all_ok, 1);
    return file;
}

static void assert_reads_back(lk_format format, int planes)
{
    static const int image_types[LK_PIXEL_TYPES] = {
        [LK_UINT8] = BYTE_IMG,     [LK_UINT16] = USHORT_IMG, [LK_INT16] = SHORT_IMG,
        [LK_INT32] = LONG_IMG,     [LK_UINT32] = ULONG_IMG,  [LK_FLOAT32] = FLOAT_IMG,
        [LK_FLOAT64] = DOUBLE_IMG,
    };
    sample written = sample_make(format, planes);
    assert_ok(sample_write(&written, NULL), &error);

    fitsfile *file = sample_open(&written);
    double *values = test_calloc(written.count, sizeof *values);
    long axes[3] = {0};
    int status = 0, type = 0;
    fits_get_img_equivtype(file, &type, &status);
    fits_get_img_size(file, LK_LENGTH(axes), axes, &status);
    fits_read_img(file, TDOUBLE, 1, (LONGLONG)written.count, NULL, values, NULL, &status);
    fits_close_file(file, &status);

    assert_int_equal(status, 0);
    assert_int_equal(type, image_types[format.type]);
    assert_true(axes[0] == format.shape.cols && axes[1] == format.shape.rows && axes[2] == planes);
    for (size_t i = 0; i < written.count; i++)
        assert_true(values[i] == lk_pixel(written.pixels, i, format.type));
    test_free(values);
    sample_free(&written);
}

static void images_of_every_type_and_odd_size_read_back(void **state)
{
    (void)state;
    /* The last two fill whole blocks, and more than one of the writer's chunks. */
    static const lk_shape shapes[] = {{1, 1}, {1, 2}, {3, 5}, {17, 1}, {40, 72}, {515, 513}};
    for (lk_pixel_type type = 0; type < LK_PIXEL_TYPES; type++)
        for (int i = 0; i < LK_LENGTH(shapes); i++)
            assert_reads_back((lk_format){shapes[i], type}, 0);
}

static void cubes_read_back_though_planes_start_inside_a_word(void **state)
{
    (void)state;
    for (lk_pixel_type type = 0; type < LK_PIXEL_TYPES; type++)
        for (int cols = 1; cols <= 4; cols++)
            assert_reads_back((lk_format){{3, cols}, type}, 5);
    assert_reads_back((lk_format){{515, 513}, LK_UINT8}, 2);
}

static void pixels_are_written_in_pieces_that_the_page_cache_can_keep_whole(void **state)
{
    (void)state;
    straddling_writes = 0;
    assert_reads_back((lk_format){{515, 513}, LK_UINT16}, 3);
    assert_int_equal(straddling_writes, 0);
}

static void cards_read_back_exactly(void **state)
{
    (void)state;
    static const char story[] = "It's longer than the sixty-eight characters that one card holds, "
                                "so it's continued on the next.";
    const double awkward = 0.1 + 0.2;
    json_t *given = json_pack("{s:f, s:I, s:s}", "REAL", awkward, "Detector.Serial",
                              (json_int_t)INT64_MAX, "STORY", story);
    json_t *warnings = json_array(), *cards = lk_cards_clean(given, warnings);
    sample written = sample_make((lk_format){{2, 2}, LK_UINT16}, 0);
    assert_ok(sample_write(&written, cards), &error);

    fitsfile *file = sample_open(&written);
    double real = 0;
    LONGLONG serial = 0;
    char *text = NULL;
    int status = 0;
    fits_read_key_dbl(file, "REAL", &real, NULL, &status);
    fits_read_key_lnglng(file, "DETECTOR.SERIAL", &serial, NULL, &status);
    fits_read_key_longstr(file, "STORY", &text, NULL, &status);
    fits_close_file(file, &status);
    assert_int_equal(status, 0);
    assert_true(real == awkward);
    assert_int_equal(serial, INT64_MAX);
    assert_string_equal(text, story);

    fits_free_memory(text, &status);
    sample_free(&written);
    json_decref(cards);
    json_decref(warnings);
    json_decref(given);
}

static void a_header_may_end_anywhere_in_a_block(void **state)
{
    (void)state;
    json_t *lines = json_array(), *cards = json_pack("{s:o}", "HISTORY", lines);
    while (json_array_size(lines) <= 2 * LK_FITS_BLOCK / LK_FITS_CARD) {
        sample written = sample_make((lk_format){{2, 2}, LK_UINT16}, 2);
        json_array_append_new(lines, json_string("a line"));
        assert_ok(sample_write(&written, cards), &error);
        assert_int_equal(fits_close_file(sample_open(&written), &(int){0}), 0);
        sample_free(&written);
    }
    json_decref(cards);
}

static void a_disk_that_fills_in_the_last_block_is_reported(void **state)
{
    (void)state;
    enum { FILE_BYTES = 3 * LK_FITS_BLOCK, PIXELS_END = LK_FITS_BLOCK + 60 * 50 };
    static const size_t limits[] = {PIXELS_END - 1, PIXELS_END, FILE_BYTES - 1, FILE_BYTES};
    for (int i = 0; i < LK_LENGTH(limits); i++) {
        sample written = sample_make((lk_format){{60, 50}, LK_UINT8}, 0);
        scratch_limit_files(limits[i]);
        const bool whole = sample_write(&written, NULL);
        scratch_lift_limit();
        assert_int_equal(whole, limits[i] == FILE_BYTES);
        if (!whole)
            assert_contains(error.text, "File too large");
        sample_free(&written);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(images_of_every_type_and_odd_size_read_back),
        cmocka_unit_test(cubes_read_back_though_planes_start_inside_a_word),
        cmocka_unit_test(pixels_are_written_in_pieces_that_the_page_cache_can_keep_whole),
        cmocka_unit_test(cards_read_back_exactly),
        cmocka_unit_test(a_header_may_end_anywhere_in_a_block),
        cmocka_unit_test(a_disk_that_fills_in_the_last_block_is_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
