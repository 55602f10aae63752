/*
 * What defects.c, fixed_pattern.c, pattern_filter.c and photometer.c share: the planes of one
 * colour in a back end's memory, and the operations that bring results from them to the host. Only
 * one thread at a time may use them.
 *
 * Only the functions that allocate, here or in those files, take an lk_error. The first failure of
 * any other is kept in the lk_sensor_queue, and every later operation of the back end is skipped.
 */
#pragma once

#include "kernels/post/buffers.h"
#include "kernels/post/row_kernels/list.h"

/* The pixels from `first` to `end` - 1, in one row. */
typedef struct lk_pixel_run {
    int first, end;
} lk_pixel_run;

/* The back end, and the buffers through which all colours reach the host. */
typedef struct lk_sensor_queue {
    lk_backend *backend;
    bool ok;
    lk_error error;

    lk_weighted_sum *column_sums, *cell_sums; /* in the back end's memory */
    lk_weighted_sum *host_sums;
    void *host_marks;   /* a byte for each pixel of a colour */
    lk_pixel_run *runs; /* one for every two such pixels */
} lk_sensor_queue;

/* The planes are scratch memory: no file expects what another left in them to last. */
enum { LK_SENSOR_PLANES = 13 };

/* One colour of a Bayer frame, or the whole of any other frame. */
typedef struct lk_sensor_colour {
    lk_sensor_queue *queue;
    lk_shape shape;
    lk_frame_reader reader; /* It applies `maps`, and has no list of frames. */
    lk_colour_maps maps;
    float *planes[LK_SENSOR_PLANES];
} lk_sensor_colour;

/* Queues the kernel `name` over `extent`, as LK_RUN_KERNEL does. */
#define LK_SENSOR_RUN(queue, name, extent, ...) \
    ((queue)->ok = (queue)->ok &&               \
                   LK_RUN_KERNEL((queue)->backend, name, extent, &(queue)->error, __VA_ARGS__))

/* Allocates the buffers for colours of up to `shape`, whose frames have a `grid` of cells. */
bool lk_sensor_queue_open(lk_sensor_queue *self, lk_buffers *buffers, lk_shape shape, lk_shape grid,
                          lk_error *error);
/* Frees the host's buffers. Call it even if opening failed. */
void lk_sensor_queue_close(lk_sensor_queue *self);

/* These do what the back end's operations do. The copy returns whether all has gone well so far. */
bool lk_sensor_copy(lk_sensor_queue *self, void *to, const void *from, size_t bytes);
void lk_sensor_clear(lk_sensor_queue *self, float *plane, size_t count);

/* Finishes `column_sums`, which has the shape `columns`, into cells in `host_sums`. */
bool lk_sensor_sum_cells(lk_sensor_queue *self, lk_shape columns, int cell_cols);

/* Returns the multiple of `plane` that is closest to `other`, or NaN if `plane` is all 0. */
double lk_regression_slope(const lk_sensor_colour *colour, const float *plane, const float *other);

/*
 * Returns the mean of the light above `black`, weighted by its square, or 0 if there is none. That
 * is the level of whatever is lit, however little of the plane it fills.
 */
float lk_lit_level(const lk_sensor_colour *colour, const float *plane, float black);

/* The pixels of a connected area, and the sums of the two tallies in their marks. */
typedef struct lk_area_totals {
    int pixels, evidence, other;
} lk_area_totals;

/*
 * Traces each connected area of `marks` (defect_kernels.h) that has any evidence, and adds
 * LK_MARK_KEPT to those that `accept`. Returns whether there are any.
 */
bool lk_keep_areas(const lk_sensor_colour *colour, uint8_t *marks, bool (*accept)(lk_area_totals));
