#include "daemon/formats/fits/pixels.h"

#include <endian.h>
#include <string.h>

#include "daemon/formats/fits/cfitsio.h"
#include "daemon/formats/fits/repair.h"
#include "daemon/util/digest.h"
#include "kernels/cpu/simd.h"

/* Leaves `value` unchanged if the card is absent or has no value. */
static bool read_number(fitsfile *file, const char *name, long double *value, lk_error *error)
{
    char card[FLEN_CARD];
    long double number;
    if (fits_read_card(file, name, card, &(int){0}) != 0)
        return true;
    const char *text = card + strlen(name) + strspn(card + strlen(name), " ='");
    if (lk_fits_parse_number(card, &number))
        *value = number;
    else if (*text && *text != '/')
        return lk_fail(error, "its %s is not a number: %s", name, text);
    return true;
}

/* A BLANK that no pixel can equal, as among floats, is left over from some earlier file. */
static void read_blank(lk_fits_scaling *self, fitsfile *file)
{
    long double blank = NAN;
    read_number(file, "BLANK", &blank, &(lk_error){""});
    const long double lowest = self->bitpix == BYTE_IMG ? 0 : -ldexpl(1, self->bitpix - 1);
    const bool possible = blank >= lowest && blank < lowest + ldexpl(1, self->bitpix);
    const bool in_tiles = fits_is_compressed_image(file, &(int){0}) && file->Fptr->cn_zblank != 0;
    self->has_blank = self->bitpix > 0 && (possible || in_tiles);
    self->blank = possible ? (LONGLONG)blank : 0;
}

bool lk_fits_scaling_read(lk_fits_scaling *self, fitsfile *file, lk_error *error)
{
    long double scale = 1, zero = 0;
    int status = 0, bitpix = 0;
    fits_get_img_type(file, &bitpix, &status);
    if (!lk_cfitsio_check(status, "cannot read a header", error) ||
        !read_number(file, "BSCALE", &scale, error) || !read_number(file, "BZERO", &zero, error))
        return false;
    /* A BSCALE of 0 means that the writer never filled it in. */
    *self = (lk_fits_scaling){bitpix, scale == 0 ? 1 : (double)scale, .zero = (double)zero};
    read_blank(self, file);
    return true;
}

lk_pixel_type lk_fits_scaling_type(const lk_fits_scaling *self)
{
    const int bitpix = self->bitpix;
    const bool plain = self->scale == 1 && self->zero == 0;
    if (bitpix < 0)
        return bitpix == FLOAT_IMG && plain ? LK_FLOAT32 : LK_FLOAT64;
    const bool is_unsigned = self->scale == 1 && bitpix > 8 && self->zero == ldexp(1, bitpix - 1);
    if (bitpix == LONGLONG_IMG || !(plain || is_unsigned))
        return LK_FLOAT64;
    if (self->has_blank)
        return bitpix == LONG_IMG ? LK_FLOAT64 : LK_FLOAT32;
    if (bitpix == LONG_IMG)
        return plain ? LK_INT32 : LK_UINT32;
    return bitpix == BYTE_IMG ? LK_UINT8 : plain ? LK_INT16 : LK_UINT16;
}

/* cfitsio would round 64-bit integers to doubles before adding BZERO, which ruins unsigned ones. */
static bool read_int64(fitsfile *file, const lk_fits_scaling *scaling, int64_t first, int64_t count,
                       void *pixels, lk_error *error)
{
    LONGLONG raw;
    int status = 0;
    fits_set_bscale(file, 1, 0, &status);
    fits_read_img(file, TLONGLONG, first, count, NULL, pixels, &(int){0}, &status);

    for (char *at = pixels; status == 0 && count > 0; count--, at += sizeof raw) {
        memcpy(&raw, at, sizeof raw);
        const long double value = scaling->has_blank && raw == scaling->blank
                                      ? NAN
                                      : (long double)raw * scaling->scale + scaling->zero;
        if (scaling->scale == 1 && fabsl(value) > 0x1p53L)
            return lk_fail(error,
                           "its 64-bit pixel value %.0Lf is beyond 2^53, so float64 cannot hold it",
                           value);
        memcpy(at, &(double){(double)value}, sizeof(double));
    }
    return lk_cfitsio_check(status, "cannot read its pixels", error);
}

LK_INLINE void decode(uint16_t *pixels, int64_t count, uint16_t zero)
{
    for (int64_t i = 0; i < count; i++)
        pixels[i] = be16toh(pixels[i]) ^ zero;
}

LK_TARGET_AVX2
static void decode_avx2(uint16_t *pixels, int64_t count, uint16_t zero)
{
    decode(pixels, count, zero);
}

/*
 * This is the fast path for nearly every camera's files. cfitsio takes three passes over 16-bit
 * pixels, two of them scalar. This takes one, and hashes each chunk while it is still in the cache.
 */
static bool read_16_bits(fitsfile *file, int64_t first, int64_t count, bool is_unsigned,
                         uint16_t *pixels, lk_digest *digest, lk_error *error)
{
    enum { CHUNK_PIXELS = 128 * 1024 /* fits in a level-2 cache */ };
    lk_digester *digester = lk_digester_new();
    if (!digester)
        return lk_fail_memory(error);
    const uint16_t zero = is_unsigned ? 0x8000 : 0;
    int status = 0;
    for (int64_t done = 0; status == 0 && done < count; done += CHUNK_PIXELS) {
        const int64_t length = LK_MIN(count - done, CHUNK_PIXELS);
        uint16_t *chunk = pixels + done;
        fits_read_ext(file, 2 * (first - 1 + done), 2 * length, chunk, &status);
        if (lk_simd_best() == LK_SIMD_AVX2)
            decode_avx2(chunk, length, zero);
        else
            decode(chunk, length, zero);
        lk_digester_add(digester, chunk, 2 * length);
    }
    *digest = lk_digester_end(digester);
    return lk_cfitsio_check(status, "cannot read its pixels", error);
}

static bool read_any(fitsfile *file, const lk_fits_scaling *scaling, int64_t first, int64_t count,
                     lk_pixel_type type, void *pixels, lk_error *error)
{
    static const int datatypes[LK_PIXEL_TYPES] = {TBYTE, TUSHORT, TSHORT, TINT,
                                                  TUINT, TFLOAT,  TDOUBLE};
    if (scaling->bitpix == LONGLONG_IMG)
        return read_int64(file, scaling, first, count, pixels, error);

    int status = 0;
    const bool tiled = fits_is_compressed_image(file, &status);
    if (!tiled)
        fits_set_bscale(file, scaling->scale, scaling->zero, &status);
    if (!tiled && scaling->has_blank)
        fits_set_imgnull(file, scaling->blank, &status);

    /* If asked to mark missing pixels among unquantised floats, cfitsio would alter infinities. */
    const bool quantised = tiled && file->Fptr->cn_zscale != 0;
    void *missing = !scaling->has_blank && !quantised ? NULL
                    : type == LK_FLOAT32              ? (void *)&(float){NAN}
                    : type == LK_FLOAT64              ? (void *)&(double){NAN}
                                                      : NULL;
    fits_read_img(file, datatypes[type], first, count, missing, pixels, &(int){0}, &status);
    return lk_cfitsio_check(status, "cannot read its pixels", error);
}

bool lk_fits_read_plane(fitsfile *file, const lk_fits_scaling *scaling, int64_t plane,
                        lk_format format, void *pixels, lk_digest *digest, lk_error *error)
{
    const int64_t count = (int64_t)format.shape.rows * format.shape.cols, first = plane * count + 1;
    if (lk_pixel_bytes(format.type) == 2 && format.type == lk_fits_scaling_type(scaling) &&
        !fits_is_compressed_image(file, &(int){0}))
        return read_16_bits(file, first, count, format.type == LK_UINT16, pixels, digest, error);
    if (!read_any(file, scaling, first, count, format.type, pixels, error))
        return false;
    *digest = lk_digest_of(pixels, lk_format_bytes(format));
    return true;
}
