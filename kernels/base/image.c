#include "kernels/base/image.h"

const char *const lk_pixel_type_names[LK_PIXEL_TYPES + 1] = {
    "uint8", "uint16", "int16", "int32", "uint32", "float32", "float64", NULL,
};

size_t lk_pixel_bytes(lk_pixel_type type)
{
    static const size_t bytes[LK_PIXEL_TYPES] = {1, 2, 2, 4, 4, 4, 8};
    return bytes[type];
}

static bool is_exact_in_float(lk_pixel_type type)
{
    return lk_pixel_is_narrow(type) || type == LK_FLOAT32;
}

lk_pixel_type lk_pixel_type_holding(lk_pixel_type a, lk_pixel_type b)
{
    if (a == b)
        return a;
    return is_exact_in_float(a) && is_exact_in_float(b) ? LK_FLOAT32 : LK_FLOAT64;
}

size_t lk_format_bytes(lk_format format)
{
    return lk_pixel_count(format.shape) * lk_pixel_bytes(format.type);
}

bool lk_shape_equal(lk_shape a, lk_shape b)
{
    return a.rows == b.rows && a.cols == b.cols;
}

bool lk_rect_equal(lk_rect a, lk_rect b)
{
    return a.row == b.row && a.col == b.col && a.rows == b.rows && a.cols == b.cols;
}

lk_rect lk_rect_overlap(lk_rect a, lk_rect b)
{
    const int top = LK_MAX(a.row, b.row), bottom = LK_MIN(a.row + a.rows, b.row + b.rows);
    const int left = LK_MAX(a.col, b.col), right = LK_MIN(a.col + a.cols, b.col + b.cols);
    return top < bottom && left < right ? (lk_rect){top, left, bottom - top, right - left}
                                        : (lk_rect){0};
}

bool lk_format_equal(lk_format a, lk_format b)
{
    return lk_shape_equal(a.shape, b.shape) && a.type == b.type;
}

lk_view lk_view_of(const void *frame, lk_format format)
{
    const size_t pitch_bytes = format.shape.cols * lk_pixel_bytes(format.type);
    return (lk_view){frame, pitch_bytes, format.shape.rows, format.shape.cols, format.type};
}

lk_view lk_view_cut(lk_view view, lk_rect area)
{
    const char *first =
        (const char *)lk_view_row(view, area.row) + area.col * lk_pixel_bytes(view.type);
    return (lk_view){first, view.pitch_bytes, area.rows, area.cols, view.type};
}

static int64_t nearest(double value, double low, double high)
{
    return llrint(value > low ? LK_MIN(value, high) : low);
}

void lk_pixel_put(void *pixels, size_t i, lk_pixel_type type, double value)
{
    switch (type) {
    case LK_UINT8:
        ((uint8_t *)pixels)[i] = (uint8_t)nearest(value, 0, UINT8_MAX);
        break;
    case LK_UINT16:
        ((uint16_t *)pixels)[i] = (uint16_t)nearest(value, 0, UINT16_MAX);
        break;
    case LK_INT16:
        ((int16_t *)pixels)[i] = (int16_t)nearest(value, INT16_MIN, INT16_MAX);
        break;
    case LK_INT32:
        ((int32_t *)pixels)[i] = (int32_t)nearest(value, INT32_MIN, INT32_MAX);
        break;
    case LK_UINT32:
        ((uint32_t *)pixels)[i] = (uint32_t)nearest(value, 0, UINT32_MAX);
        break;
    case LK_FLOAT32:
        ((float *)pixels)[i] = (float)value;
        break;
    default:
        ((double *)pixels)[i] = value;
    }
}

void lk_pixels_to_floats(float *to, const void *frame, lk_format format)
{
    const size_t count = lk_pixel_count(format.shape);
    if (format.type == LK_UINT16) /* the usual type gets a loop that vectorises */
        for (size_t i = 0; i < count; i++)
            to[i] = ((const uint16_t *)frame)[i];
    else
        for (size_t i = 0; i < count; i++)
            to[i] = (float)lk_pixel(frame, i, format.type);
}
