/*
 * A sensor's dark, flat and bad-pixel mask, as scoring and stacking apply them: a raw pixel becomes
 * (raw - dark) * gain as a float, and is missing if it is masked or saturated. Stored frames stay
 * raw.
 */
#pragma once

#include "kernels/base/error.h"
#include "kernels/base/image.h"

LK_BEGIN_C

/* Which row of the picture comes first, as ROWORDER says. */
typedef enum lk_row_order { LK_ROWS_UNSTATED, LK_BOTTOM_UP, LK_TOP_DOWN } lk_row_order;

LK_INLINE bool lk_row_orders_clash(lk_row_order a, lk_row_order b)
{
    return a != b && a != LK_ROWS_UNSTATED && b != LK_ROWS_UNSTATED;
}

LK_INLINE const char *lk_row_order_name(lk_row_order order)
{
    return order == LK_TOP_DOWN ? "TOP-DOWN" : order == LK_BOTTOM_UP ? "BOTTOM-UP" : "unstated";
}

enum { LK_DARK_PEAKS = 256 };

/* A hot pixel of a dark. */
typedef struct lk_dark_peak {
    size_t at;    /* row * cols + col */
    float height; /* in counts above its neighbours */
} lk_dark_peak;

/* The properties by which a dark is checked against frames. All zeros if there is no dark. */
typedef struct lk_dark_traits {
    bool is_given;
    bool is_within_1; /* its values are fractions from -1 to 1 */
    int peak_count;
    lk_dark_peak peaks[LK_DARK_PEAKS]; /* from all over the sensor, the highest first */
} lk_dark_traits;

typedef enum lk_calibration_part {
    LK_PART_DARK,
    LK_PART_FLAT,
    LK_PART_MASK,
    LK_CALIBRATION_PARTS
} lk_calibration_part;

/* "dark", "flat" and "mask", indexed by lk_calibration_part. It ends with NULL. */
extern const char *const lk_calibration_part_names[LK_CALIBRATION_PARTS + 1];

/* It is reference-counted and, once filled in, read-only. Any thread. */
typedef struct lk_calibration {
    lk_shape shape;
    float *dark;
    float *gain; /* NaN for a pixel that is masked */
    lk_row_order row_order;
    struct lk_calibration *cells; /* the calibration of a Bayer frame's 2 x 2 cells, or NULL */
    int references;
    lk_dark_traits dark_traits;
    char digest[33]; /* of `dark` and `gain`, in hexadecimal, if they were read from files */
    uint64_t dark_digest[2], gain_digest[2];        /* what `digest` is made of */
    char *files[LK_CALIBRATION_PARTS];              /* each part's file, from malloc; or NULL */
    struct lk_calibration *dark_owner, *gain_owner; /* NULL unless the maps are borrowed */
} lk_calibration;

/* Returns a calibration that changes no pixel, with one reference; or NULL if out of memory. */
lk_calibration *lk_calibration_new(lk_shape shape);
/*
 * Returns a calibration that borrows the dark of one calibration and the gain of another of its
 * shape, or NULL if out of memory. Its `digest` is empty, and it has no `files`.
 */
lk_calibration *lk_calibration_borrow(lk_calibration *dark, lk_calibration *gain);
/* These add and drop a reference. Both accept NULL. */
lk_calibration *lk_calibration_ref(lk_calibration *self);
void lk_calibration_unref(lk_calibration *self);

/* The part of a calibration that covers a plan's area, in the back end's memory. */
typedef struct lk_correction {
    const float *dark, *gain; /* both NULL if there is no calibration */
    int pitch;                /* from one of their rows to the next, in floats */
    double saturation;        /* HUGE_VAL for none */
} lk_correction;

LK_INLINE bool lk_correction_is_needed(const lk_correction *self)
{
    return self->dark || self->saturation < HUGE_VAL;
}

/* Calibrates the pixel at `row` and `col` of the plan's area. A missing pixel is not finite. */
LK_INLINE float lk_correct(const lk_correction *self, double raw, int row, int col)
{
    const size_t at = (size_t)row * self->pitch + col;
    const float value = self->dark ? ((float)raw - self->dark[at]) * self->gain[at] : (float)raw;
    return raw < self->saturation ? value : NAN;
}

LK_END_C
