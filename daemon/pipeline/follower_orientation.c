/*
 * A scene that is too faint in any one frame still adds up in the frames' aligned sum. So the right
 * orientation is the one whose sum has the most power. The frames' unaligned mean is subtracted
 * first, which removes all that is fixed on the sensor.
 */
#include "daemon/pipeline/follower_orientation.h"

#include <stdlib.h>

#include "kernels/post/sensor/plane_kernels.h"

enum {
    /* The longest side of the window that is summed, which bounds the time and memory. */
    WINDOW_PIXELS = 512,
    /* A bin has about the size of the motion, within these two. */
    MIN_BIN_PIXELS = 3,
    MAX_BIN_PIXELS = 7,
    ANGLES = 16, /* This many rotations are tried, each with and without a mirror. */
    SCALES = 3,  /* The scales that are tried are 1, and one `scale_step` up and down. */
};

static const struct {
    int min_frames;    /* No orientation is sought in fewer frames. */
    double scale_step; /* The ratio between the scales that are tried first. */
    /*
     * The best orientation is refined with `halvings` step sizes, each half the last. Each size is
     * tried `steps_per_size` times.
     */
    int halvings, steps_per_size;
    /* The best power must exceed the mean by this many standard deviations, unlike noise. */
    double sure_sigmas;
    double refinement_sigmas; /* A refinement can do less harm, so it needs only this many. */
} limits = {
    .min_frames = 3,
    .scale_step = 1.41,
    .halvings = 4,
    .steps_per_size = 3,
    .sure_sigmas = 4.5,
    .refinement_sigmas = 1,
};

typedef struct search {
    int count;
    lk_alignment shifts[LK_ORIENTATION_MAX_FRAMES]; /* The leader's shifts, less their mean. */
    lk_shape shape;                                 /* The window's shape, in pixels. */
    int bin;                                        /* The pixels along a side of a bin. */
    lk_shape grid;                                  /* The window's shape, in bins. */
    /* A plane for each frame, with the mean of the bin around each pixel, and one of scratch. */
    float *planes;
} search;

typedef struct candidate {
    lk_orientation orientation;
    double power;
} candidate;

lk_alignment lk_orient(const lk_orientation *self, lk_alignment other)
{
    const double along = self->scale * cos(self->radians), aside = self->scale * sin(self->radians);
    const double rows = other.rows, cols = self->mirrored ? -other.cols : other.cols;
    other.rows = (float)(along * rows - aside * cols);
    other.cols = (float)(aside * rows + along * cols);
    return other;
}

static float *plane_of(const search *self, int number)
{
    return self->planes + number * lk_pixel_count(self->shape);
}

/* Returns a window around the middle of the scored area, in the scored frame's pixels. */
static lk_rect window_of(const lk_burst *burst, int step)
{
    const lk_shape shape = lk_burst_scored_format(burst).shape;
    const lk_rect area = burst->area;
    const int rows = LK_MIN(shape.rows, WINDOW_PIXELS), cols = LK_MIN(shape.cols, WINDOW_PIXELS);
    const int top = (area.row + area.rows / 2) / step - rows / 2;
    const int left = (area.col + area.cols / 2) / step - cols / 2;
    return (lk_rect){LK_MIN(LK_MAX(top, 0), shape.rows - rows),
                     LK_MIN(LK_MAX(left, 0), shape.cols - cols), rows, cols};
}

/*
 * Sets `shifts`, `bin` and `grid`. Detail of about the motion's size shows the motion best, so that
 * is the size of a bin.
 */
static void set_shifts(search *self, const lk_alignment *shifts, int step)
{
    float rows = 0, cols = 0, squares = 0;
    for (int k = 0; k < self->count; k++) {
        rows += shifts[k].rows / (float)self->count;
        cols += shifts[k].cols / (float)self->count;
    }
    for (int k = 0; k < self->count; k++) {
        const lk_alignment own = self->shifts[k] =
            (lk_alignment){.rows = (shifts[k].rows - rows) / (float)step,
                           .cols = (shifts[k].cols - cols) / (float)step};
        squares += own.rows * own.rows + own.cols * own.cols;
    }
    const int motion = (int)lroundf(sqrtf(squares / (float)self->count)) | 1;
    self->bin = LK_MIN(LK_MAX(motion, MIN_BIN_PIXELS), MAX_BIN_PIXELS);
    self->grid = (lk_shape){self->shape.rows / self->bin, self->shape.cols / self->bin};
}

/* Copies a frame's window, less its mean, which cloud changes. A missing pixel becomes 0. */
static void load_window(float *plane, const lk_burst *burst, int index, lk_rect window)
{
    const lk_view view = lk_view_cut(
        lk_view_of(lk_burst_scored_pixels(burst, index), lk_burst_scored_format(burst)), window);
    const size_t pixels = (size_t)window.rows * window.cols;
    for (int y = 0; y < window.rows; y++)
        lk_pixels_to_floats(plane + (size_t)y * window.cols, lk_view_row(view, y),
                            (lk_format){{1, window.cols}, view.type});
    double sum = 0, count = 0;
    for (size_t i = 0; i < pixels; i++) {
        sum += lk_is_finite(plane[i]) ? plane[i] : 0;
        count += lk_is_finite(plane[i]);
    }
    for (size_t i = 0; i < pixels; i++)
        plane[i] = lk_is_finite(plane[i]) ? plane[i] - (float)(sum / count) : 0;
}

static void box_mean(float *means, const float *plane, lk_shape shape, lk_shape box)
{
    _Static_assert(WINDOW_PIXELS <= LK_MAX_SPAN, "a row is one span");
    for (int row = 0; row < shape.rows; row++)
        lk_box_mean(&(lk_box_mean_args){plane, shape, box, means}, (lk_span){row, 0, shape.cols});
}

static bool load_frames(const search *self, const lk_burst *burst, const int *indices,
                        lk_rect window)
{
    float *spare = plane_of(self, self->count);
    for (int k = 0; k < self->count; k++) {
        if (!lk_burst_load_frame(burst, indices[k], &(lk_error){0}))
            return false;
        load_window(plane_of(self, k), burst, indices[k], window);
        box_mean(spare, plane_of(self, k), self->shape, (lk_shape){self->bin, 1});
        box_mean(plane_of(self, k), spare, self->shape, (lk_shape){1, self->bin});
    }
    memset(spare, 0, lk_pixel_count(self->shape) * sizeof *spare);
    for (int k = 0; k < self->count; k++)
        for (size_t i = 0; i < lk_pixel_count(self->shape); i++)
            spare[i] += plane_of(self, k)[i] / (float)self->count;
    for (int k = 0; k < self->count; k++)
        for (size_t i = 0; i < lk_pixel_count(self->shape); i++)
            plane_of(self, k)[i] -= spare[i];
    return true;
}

/*
 * Returns the noise variance of the sum, in units of one frame's. Subtracting the frames' mean
 * cancels noise wherever two frames' bins overlap.
 */
static double noise_in_sum(const search *self, const lk_move *moves)
{
    double overlaps = 0;
    for (const lk_move *a = moves; a < moves + self->count; a++)
        for (const lk_move *b = moves; b < moves + self->count; b++)
            overlaps += LK_MAX(self->bin - abs(a->rows - b->rows), 0) *
                        LK_MAX(self->bin - abs(a->cols - b->cols), 0);
    return self->count - overlaps / (self->bin * self->bin * self->count);
}

static int wrapped(int place, int count)
{
    return (place % count + count) % count;
}

/* Frames wrap around, so that every orientation sums the same amount of noise. */
static void add_bins(const search *self, float *sums, const float *plane, lk_move move)
{
    const lk_shape shape = self->shape;
    for (int row = 0; row < self->grid.rows; row++) {
        const float *line =
            plane + (size_t)wrapped(row * self->bin + move.rows, shape.rows) * shape.cols;
        for (int col = 0, x = wrapped(move.cols, shape.cols); col < self->grid.cols; col++) {
            *sums++ += line[x];
            x += self->bin - (x + self->bin < shape.cols ? 0 : shape.cols);
        }
    }
}

static candidate try_orientation(const search *self, lk_orientation orientation)
{
    const size_t bins = lk_pixel_count(self->grid);
    float *sums = memset(plane_of(self, self->count), 0, bins * sizeof(float));
    lk_move moves[LK_ORIENTATION_MAX_FRAMES];
    for (int k = 0; k < self->count; k++) {
        const lk_alignment own = lk_orient(&orientation, self->shifts[k]);
        moves[k] = (lk_move){.rows = (int)lroundf(own.rows), .cols = (int)lroundf(own.cols)};
        add_bins(self, sums, plane_of(self, k), moves[k]);
    }
    double squares = 0;
    for (size_t i = 0; i < bins; i++)
        squares += (double)sums[i] * sums[i];
    const double noise = noise_in_sum(self, moves);
    return (candidate){orientation, noise > 0 ? squares / noise : NAN};
}

static bool is_significantly_better(const search *self, candidate one, candidate other,
                                    double sigmas)
{
    const double error = sqrt(2.0 / (self->grid.rows * self->grid.cols));
    return one.power > other.power * exp(sigmas * error);
}

static candidate refine(const search *self, candidate best)
{
    for (int step = 0; step < limits.halvings * limits.steps_per_size; step++) {
        const double size = ldexp(1, -(step / limits.steps_per_size));
        for (int sign = -1; sign <= 1; sign += 2) {
            lk_orientation others[] = {best.orientation, best.orientation};
            others[0].radians += sign * size * M_PI / ANGLES;
            others[1].scale *= pow(limits.scale_step, sign * size);
            for (int i = 0; i < LK_LENGTH(others); i++) {
                const candidate tried = try_orientation(self, others[i]);
                best = is_significantly_better(self, tried, best, limits.refinement_sigmas) ? tried
                                                                                            : best;
            }
        }
    }
    return best;
}

static lk_orientation best_orientation(const search *self, lk_orientation identity)
{
    const candidate unrotated = try_orientation(self, identity);
    const double scales[SCALES] = {1, limits.scale_step, 1 / limits.scale_step};
    candidate best = unrotated, mean = unrotated;
    for (int i = 1; i < 2 * ANGLES * SCALES; i++) {
        const lk_orientation next = {i / ANGLES % 2, 2 * M_PI * (i % ANGLES) / ANGLES,
                                     .scale = scales[i / (2 * ANGLES)]};
        const candidate tried = try_orientation(self, next);
        best = tried.power > best.power ? tried : best;
        mean.power += (tried.power - mean.power) / (i + 1);
    }
    if (!is_significantly_better(self, best, mean, limits.sure_sigmas))
        return identity;
    best = refine(self, is_significantly_better(self, best, unrotated, limits.refinement_sigmas)
                            ? best
                            : unrotated);
    best.orientation.is_measured = true;
    return best.orientation;
}

lk_orientation lk_find_orientation(const lk_burst *burst, const int *indices,
                                   const lk_alignment *shifts, int count)
{
    lk_orientation found = {.scale = 1};
    if (count < limits.min_frames)
        return found;
    const int step =
        burst->pixel_layout.bayer ? 2 : 1; /* A Bayer frame is scored on 2 x 2 cells. */
    const lk_rect window = window_of(burst, step);
    search self = {count, .shape = {window.rows, window.cols}};
    set_shifts(&self, shifts, step);
    self.planes = calloc(count + 1, lk_pixel_count(self.shape) * sizeof *self.planes);
    if (self.planes && load_frames(&self, burst, indices, window))
        found = best_orientation(&self, found);
    free(self.planes);
    return found;
}
