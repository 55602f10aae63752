/*
 * A scene that no one frame shows well enough to place still adds up in their aligned sum. So the
 * right orientation is the one whose sum has the most power. The frames' unaligned mean is taken
 * out first, and with it all that is fixed on the sensor.
 */
#include "daemon/pipeline/orientation.h"

#include <stdlib.h>

#include "kernels/post/sensor/planes.h"

enum {
    WINDOW_PIXELS = 512, /* a side, at most, which bounds the time and memory */
    LEAST_BIN_PIXELS = 3,
    MOST_BIN_PIXELS = 7,
    LEAST_FRAMES = 3,
    ANGLES = 16,   /* that are tried, with and without a mirror */
    SCALES = 3,    /* likewise: 1, and a step either way */
    HALVINGS = 4,  /* of the steps by which the best of those is then refined */
    MOST_STEPS = 3 /* of each size */
};

static const struct {
    double scale_step;       /* the first, as a ratio */
    double sure_deviations;  /* of a power, by which the best must beat the mean; noise does not */
    double finer_deviations; /* the same for a refinement, which can do less harm */
} limits = {1.41, 4.5, 1};

typedef struct search {
    int count;
    lk_alignment shifts[LK_MOST_ORIENTING_FRAMES]; /* about their mean */
    lk_shape shape;                                /* of the window */
    int bin;                                       /* its side, in pixels */
    lk_shape grid;                                 /* of bins */
    float *planes; /* by frame: the mean of the bin around each pixel; then one more, as room */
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

static size_t pixels_of(const search *self)
{
    return (size_t)self->shape.rows * self->shape.cols;
}

static float *plane_of(const search *self, int number)
{
    return self->planes + number * pixels_of(self);
}

/* In the pixels that are scored, about the middle of the area that was. */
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

/* Detail of about the motion's size tells the most, so that is the size of a bin, up to a limit. */
static void take_shifts(search *self, const lk_alignment *shifts, int step)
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
    self->bin = LK_MIN(LK_MAX(motion, LEAST_BIN_PIXELS), MOST_BIN_PIXELS);
    self->grid = (lk_shape){self->shape.rows / self->bin, self->shape.cols / self->bin};
}

/* Less its mean, which cloud changes. A missing pixel is 0. */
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

static bool load_frames(const search *self, const lk_burst *burst, const int *indices,
                        lk_rect window)
{
    double sums[WINDOW_PIXELS];
    float line[WINDOW_PIXELS + MOST_BIN_PIXELS], *spare = plane_of(self, self->count);
    for (int k = 0; k < self->count; k++) {
        if (!lk_burst_bring(burst, indices[k], &(lk_error){0}))
            return false;
        load_window(spare, burst, indices[k], window);
        lk_box_mean(plane_of(self, k), spare, self->shape, (lk_shape){self->bin, self->bin},
                    (lk_box_room){sums, line});
    }
    memset(spare, 0, pixels_of(self) * sizeof *spare);
    for (int k = 0; k < self->count; k++)
        for (size_t i = 0; i < pixels_of(self); i++)
            spare[i] += plane_of(self, k)[i] / (float)self->count;
    for (int k = 0; k < self->count; k++)
        for (size_t i = 0; i < pixels_of(self); i++)
            plane_of(self, k)[i] -= spare[i];
    return true;
}

/* In frames' worth. Taking out the mean cancels noise wherever two frames' bins overlap. */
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

/* Frames wrap around, so that every orientation sums as much noise. */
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
    const size_t bins = (size_t)self->grid.rows * self->grid.cols;
    float *sums = memset(plane_of(self, self->count), 0, bins * sizeof(float));
    lk_move moves[LK_MOST_ORIENTING_FRAMES];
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

static bool beats(const search *self, candidate one, candidate other, double deviations)
{
    const double error = sqrt(2.0 / (self->grid.rows * self->grid.cols));
    return one.power > other.power * exp(deviations * error);
}

static candidate refine(const search *self, candidate best)
{
    for (int step = 0; step < HALVINGS * MOST_STEPS; step++) {
        const double size = ldexp(1, -(step / MOST_STEPS));
        for (int sign = -1; sign <= 1; sign += 2) {
            lk_orientation others[] = {best.orientation, best.orientation};
            others[0].radians += sign * size * M_PI / ANGLES;
            others[1].scale *= pow(limits.scale_step, sign * size);
            for (int i = 0; i < LK_LENGTH(others); i++) {
                const candidate tried = try_orientation(self, others[i]);
                best = beats(self, tried, best, limits.finer_deviations) ? tried : best;
            }
        }
    }
    return best;
}

static lk_orientation best_orientation(const search *self, lk_orientation alike)
{
    const candidate plain = try_orientation(self, alike);
    const double scales[SCALES] = {1, limits.scale_step, 1 / limits.scale_step};
    candidate best = plain, mean = plain;
    for (int i = 1; i < 2 * ANGLES * SCALES; i++) {
        const lk_orientation next = {i / ANGLES % 2, 2 * M_PI * (i % ANGLES) / ANGLES,
                                     .scale = scales[i / (2 * ANGLES)]};
        const candidate tried = try_orientation(self, next);
        best = tried.power > best.power ? tried : best;
        mean.power += (tried.power - mean.power) / (i + 1);
    }
    if (!beats(self, best, mean, limits.sure_deviations))
        return alike;
    best = refine(self, beats(self, best, plain, limits.finer_deviations) ? best : plain);
    best.orientation.is_measured = true;
    return best.orientation;
}

lk_orientation lk_find_orientation(const lk_burst *burst, const int *indices,
                                   const lk_alignment *shifts, int count)
{
    lk_orientation found = {.scale = 1};
    if (count < LEAST_FRAMES)
        return found;
    const int step = burst->raster.bayer ? 2 : 1; /* pixels in one that is scored */
    const lk_rect window = window_of(burst, step);
    search self = {count, .shape = {window.rows, window.cols}};
    take_shifts(&self, shifts, step);
    self.planes = calloc(count + 1, pixels_of(&self) * sizeof *self.planes);
    if (self.planes && load_frames(&self, burst, indices, window))
        found = best_orientation(&self, found);
    free(self.planes);
    return found;
}
