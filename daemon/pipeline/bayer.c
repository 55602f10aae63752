#include "daemon/pipeline/bayer.h"

#include "kernels/post/noise/precheck.h"

lk_format lk_bayer_cells_format(lk_format frame)
{
    return (lk_format){{frame.shape.rows / 2, frame.shape.cols / 2},
                       lk_pixel_is_narrow(frame.type) ? LK_FLOAT32 : LK_FLOAT64};
}

LK_INLINE void make_narrow_row(float *restrict cells, const void *upper, const void *lower,
                               size_t count, lk_pixel_type type, float saturation)
{
    for (size_t x = 0; x < count; x++) {
        const int a = lk_pixel_narrow(upper, 2 * x, type), c = lk_pixel_narrow(lower, 2 * x, type);
        const int b = lk_pixel_narrow(upper, 2 * x + 1, type);
        const int d = lk_pixel_narrow(lower, 2 * x + 1, type);
        const int left = LK_MAX(a, c), right = LK_MAX(b, d);
        const float highest = (float)LK_MAX(left, right);
        cells[x] = highest >= saturation ? highest : (float)(a + b + c + d) / 4;
    }
}

static void make_wide_row(double *cells, const void *upper, const void *lower, size_t count,
                          lk_pixel_type type, double saturation)
{
    for (size_t x = 0; x < count; x++) {
        const double a = lk_pixel(upper, 2 * x, type), b = lk_pixel(upper, 2 * x + 1, type);
        const double c = lk_pixel(lower, 2 * x, type), d = lk_pixel(lower, 2 * x + 1, type);
        const double left = LK_MAX(a, c), right = LK_MAX(b, d), highest = LK_MAX(left, right);
        cells[x] = highest >= saturation ? highest : (a + b + c + d) / 4;
    }
}

void lk_bayer_make_cells(void *cells, const void *frame, lk_format format, double saturation)
{
    const lk_view view = lk_view_of(frame, format);
    const size_t count = format.shape.cols / 2;
    const double level = saturation > 0 ? saturation : HUGE_VAL;
    for (int y = 0; y < format.shape.rows / 2; y++) {
        const void *upper = lk_view_row(view, 2 * y), *lower = lk_view_row(view, 2 * y + 1);
        float *narrow = (float *)cells + y * count;
        if (format.type == LK_UINT8) /* A constant type lets the loop vectorise. */
            make_narrow_row(narrow, upper, lower, count, LK_UINT8, (float)level);
        else if (format.type == LK_UINT16)
            make_narrow_row(narrow, upper, lower, count, LK_UINT16, (float)level);
        else if (format.type == LK_INT16)
            make_narrow_row(narrow, upper, lower, count, LK_INT16, (float)level);
        else
            make_wide_row((double *)cells + y * count, upper, lower, count, format.type, level);
    }
}

lk_score_params lk_bayer_cells_params(const lk_score_params *frame)
{
    lk_score_params score_params = *frame;
    const lk_rect rect = frame->region.rect;
    if (rect.rows)
        score_params.region.rect = (lk_rect){rect.row / 2, rect.col / 2, LK_MAX(rect.rows / 2, 1),
                                             LK_MAX(rect.cols / 2, 1)};
    score_params.calibration = frame->calibration ? frame->calibration->cells : NULL;
    return score_params;
}

lk_rect lk_bayer_cells_to_pixels(lk_rect cells)
{
    return (lk_rect){2 * cells.row, 2 * cells.col, 2 * cells.rows, 2 * cells.cols};
}

lk_shape lk_bayer_plane_shape(lk_shape bayer)
{
    return (lk_shape){LK_CEIL_DIV(bayer.rows, 2), LK_CEIL_DIV(bayer.cols, 2)};
}

void lk_bayer_extract_plane(float *plane, const float *bayer, lk_shape shape, int colour)
{
    for (int y = colour / 2; y < LK_ROUND_UP(shape.rows, 2); y += 2) {
        const float *row = bayer + (size_t)(y < shape.rows ? y : y - 2) * shape.cols;
        for (int x = colour % 2; x < LK_ROUND_UP(shape.cols, 2); x += 2)
            *plane++ = row[x < shape.cols ? x : x - 2];
    }
}

void lk_bayer_insert_plane(const float *plane, float *bayer, lk_shape shape, int colour)
{
    for (int y = colour / 2; y < shape.rows; y += 2, plane += lk_bayer_plane_shape(shape).cols)
        for (int x = colour % 2; x < shape.cols; x += 2)
            bayer[(size_t)y * shape.cols + x] = plane[x / 2];
}

size_t lk_bayer_scratch_bytes(lk_shape bayer)
{
    return 2 * lk_format_bytes((lk_format){lk_bayer_plane_shape(bayer), LK_FLOAT32});
}

bool lk_frames_need_partners(float *frame, float *partner, const lk_shift *shift, lk_shape shape,
                             bool bayer)
{
    if (!bayer)
        return lk_noise_needs_partner(frame, partner, shift, shape);
    const int colour = 1; /* Any colour would do. */
    lk_bayer_extract_plane(frame, frame, shape, colour);
    lk_bayer_extract_plane(partner, partner, shape, colour);
    return lk_noise_needs_partner(frame, partner,
                                  shift ? &(lk_shift){shift->rows / 2, shift->cols / 2} : NULL,
                                  lk_bayer_plane_shape(shape));
}

bool lk_bayer_denoise(lk_denoiser *denoiser, lk_shape shape, float *bayer, lk_partner partner,
                      float *scratch, lk_noise *noise, lk_error *error)
{
    const lk_shape plane = lk_bayer_plane_shape(shape);
    float *partner_colour = partner.pixels ? scratch + lk_pixel_count(plane) : NULL;
    const lk_partner partner_plane = {
        partner_colour, {partner.shift.rows / 2, partner.shift.cols / 2}, partner.must_match};
    for (int i = 0; i < LK_BAYER_COLOURS; i++) {
        lk_bayer_extract_plane(scratch, bayer, shape, i);
        if (partner.pixels)
            lk_bayer_extract_plane(partner_colour, partner.pixels, shape, i);
        if (!lk_denoiser_run(denoiser, scratch, partner_plane, scratch, noise, error))
            return false;
        lk_bayer_insert_plane(scratch, bayer, shape, i);
    }
    return true;
}
