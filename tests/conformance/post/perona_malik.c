/* The suite of kernels/post/perona_malik, against its equations written out in float64. */
#include <stdlib.h>

#include "tests/conformance/post/fixtures.h"

static const lk_diffusion_params defaults = {LK_VARIABLE, LK_ROF, 12, 0.5, 1, 0.5, 0.2};

typedef struct plane {
    double *at;
    lk_shape shape;
} plane;

static double clamped(plane self, int row, int col)
{
    return self.at[LK_MAX(0, LK_MIN(row, self.shape.rows - 1)) * self.shape.cols +
                   LK_MAX(0, LK_MIN(col, self.shape.cols - 1))];
}

/* Blurs along the axis that `down` and `right` point in. */
static void blur(plane from, plane to, double rho, int down, int right)
{
    const lk_shape shape = from.shape;
    const int radius = (int)ceil(3 * rho);
    double *taps = calloc_or_abort(2 * radius + 1, sizeof *taps), total = 0;
    for (int i = -radius; i <= radius; i++)
        total += taps[i + radius] = i ? exp(-i * i / (2 * rho * rho)) : 1;
    for (int row = 0; row < shape.rows; row++) {
        for (int col = 0; col < shape.cols; col++) {
            double sum = 0;
            for (int i = -radius; i <= radius; i++)
                sum += taps[i + radius] * from.at[mirror(row + i * down, shape.rows) * shape.cols +
                                                  mirror(col + i * right, shape.cols)];
            to.at[row * shape.cols + col] = sum / total;
        }
    }
    free(taps);
}

static void find_exponents(const lk_diffusion_params *params, plane v, plane blurred, plane alpha)
{
    blur(v, alpha, params->rho, 0, 1);
    blur(alpha, blurred, params->rho, 1, 0);
    for (int row = 0, i = 0; row < v.shape.rows; row++) {
        for (int col = 0; col < v.shape.cols; col++, i++) {
            const double across = clamped(blurred, row, col + 1) - clamped(blurred, row, col - 1);
            const double down = clamped(blurred, row + 1, col) - clamped(blurred, row - 1, col);
            const double s = (across * across + down * down) / 4;
            alpha.at[i] = params->model == LK_CLASSIC ? 2 : 2 - 2 / (1 + params->kappa * s);
        }
    }
}

static double divergence_at(plane v, plane alpha, double k, int row, int col)
{
    static const int directions[][2] = {{0, 1}, {0, -1}, {1, 0}, {-1, 0}};
    const int i = row * v.shape.cols + col;
    double sum = 0;
    for (int direction = 0; direction < LK_LENGTH(directions); direction++) {
        const int y = row + directions[direction][0], x = col + directions[direction][1],
                  j = y * v.shape.cols + x;
        if (y >= 0 && y < v.shape.rows && x >= 0 && x < v.shape.cols) {
            const double e = v.at[j] - v.at[i];
            sum += e / (1 + pow(fabs(e) / k, (alpha.at[i] + alpha.at[j]) / 2));
        }
    }
    return sum;
}

static double *diffuse(const lk_diffusion_params *params, lk_shape shape, const float *noisy)
{
    const int count = shape.rows * shape.cols;
    const plane v = {calloc_or_abort(3 * (size_t)count, sizeof(double)), shape};
    const plane alpha = {v.at + count, shape}, d = {alpha.at + count, shape};
    for (int i = 0; i < count; i++)
        v.at[i] = noisy[i];
    for (int iteration = 0; iteration < params->iterations; iteration++) {
        find_exponents(params, v, d, alpha);
        double a = 0, b = 0, lambda = 0;
        for (int i = 0; i < count; i++) {
            d.at[i] = divergence_at(v, alpha, params->k, i / shape.cols, i % shape.cols);
            a += d.at[i] * (v.at[i] - noisy[i]);
            b += pow(v.at[i] - noisy[i], 2);
        }
        if (params->fidelity == LK_ROF)
            lambda = fmin(fmax(a / count, 0), 1 / params->dt - 4);
        if (params->fidelity == LK_RATIO && b > 0)
            lambda = a / b;
        for (int i = 0; i < count; i++)
            v.at[i] += params->dt * (d.at[i] - lambda * (v.at[i] - noisy[i]));
    }
    return v.at;
}

/* Every fidelity keeps the mean, and all but `ratio` the range. */
static bool keeps_mean_and_range(const filter_case *self, const float *clean, lk_error *error)
{
    const int count = self->shape.rows * self->shape.cols;
    double low = HUGE_VAL, high = -HUGE_VAL, gained = 0;
    for (int i = 0; i < count; i++) {
        low = fmin(low, self->noisy[i]);
        high = fmax(high, self->noisy[i]);
        gained += ((double)clean[i] - self->noisy[i]) / count;
    }
    const double rounding = low < high ? 2e-7 * fmax(fabs(low), fabs(high)) : 0;
    if (!(fabs(gained) <= rounding))
        return lk_fail(error, "the mean moved by %.3g", gained);
    for (int i = 0; self->params.perona_malik.fidelity != LK_RATIO && i < count; i++)
        if (!(clean[i] >= low - rounding && clean[i] <= high + rounding))
            return lk_fail(error, "%.9g is outside %.9g to %.9g", clean[i], low, high);
    return true;
}

static bool check_case(lk_backend *backend, const void *context, double *max_error, lk_error *error)
{
    const filter_case *self = context;
    const size_t count = (size_t)self->shape.rows * self->shape.cols;
    float *clean = calloc_or_abort(2 * count, sizeof *clean), *again = clean + count;
    lk_backend *equivalent = NULL;
    bool ok = filter_run(backend, LK_PERONA_MALIK, &self->params, self->shape, self->noisy, clean,
                         error) &&
              keeps_mean_and_range(self, clean, error);
    if (self->expected)
        ok = ok && planes_agree(clean, self->expected, self->shape, 2e-6, max_error, error);
    else
        ok = ok && (equivalent = open_equivalent_backend(backend, error)) &&
             filter_run(equivalent, LK_PERONA_MALIK, &self->params, self->shape, self->noisy, again,
                        error) &&
             (same_bits(clean, again, self->shape) ||
              lk_fail(error, "other threads give other bits"));
    lk_backend_close(equivalent);
    free(clean);
    return ok;
}

/*
 * Frees `noisy`. `exact` is false where rounding errors grow, so that no reference can be matched.
 * Such a case must give the same bits with another number of threads instead.
 */
static void run_plane(const char *name, lk_diffusion_params params, lk_shape shape, float *noisy,
                      bool exact)
{
    const filter_case self = {
        {.perona_malik = params}, shape, noisy, exact ? diffuse(&params, shape, noisy) : NULL};
    backends_run_case(
        "perona_malik", check_case, &self, "%s, %d x %d, %s, %s, k %g, kappa %g, rho %g, dt %g",
        name, shape.rows, shape.cols, lk_diffusion_model_names[params.model],
        lk_fidelity_names[params.fidelity], params.k, params.kappa, params.rho, params.dt);
    free(self.expected);
    free(noisy);
}

/* These shapes lie around the sizes of either back end's strips, or are smaller than the blur. */
static void run_shapes(bool quick)
{
    static const lk_shape shapes[] = {{1, 1},    {1, 2},     {3, 1},    {2, 5},    {7, 4},
                                      {25, 121}, {49, 113},  {5, 1025}, {48, 120}, {97, 263},
                                      {3, 2051}, {1, 16384}, {16384, 1}};
    static const lk_diffusion_params param_sets[] = {{LK_VARIABLE, LK_ROF, 4, 0.5, 1, 0.5, 0.2},
                                                     {LK_VARIABLE, LK_RATIO, 3, 2, 20, 2, 0.2},
                                                     {LK_CLASSIC, LK_RATIO, 3, 1, 1, 0.5, 0.2}};
    for (int i = 0; i < (quick ? 8 : LK_LENGTH(shapes)); i++)
        for (int j = 0; j < LK_LENGTH(param_sets); j++)
            run_plane("scene", param_sets[j], shapes[i], noisy_scene(shapes[i], i), true);
}

static void run_param_sets(lk_shape shape)
{
    static const lk_diffusion_params param_sets[] = {
        {LK_VARIABLE, LK_ROF, 12, 0.5, 1, 0.5, 0.2},
        {LK_VARIABLE, LK_NO_FIDELITY, 12, 0.5, 1, 0.5, 0.2},
        {LK_VARIABLE, LK_RATIO, 5, 2, 20, 1, 0.249},
        {LK_CLASSIC, LK_ROF, 12, 1, 1, 0.5, 0.2},
        {LK_CLASSIC, LK_NO_FIDELITY, 1, 0.001, 1, 0, 0.2},
        {LK_VARIABLE, LK_ROF, 12, 1000, 1e6, 0.7, 0.249}, /* where the weight is clamped */
        {LK_VARIABLE, LK_ROF, 6, 0.5, 0, 0.3, 0.2},
        {LK_VARIABLE, LK_ROF, 3, 0.001, 1, 0, 0.001},
        {LK_VARIABLE, LK_ROF, 3, 0.5, 1, 1e-200, 0.2},
    };
    for (int i = 0; i < LK_LENGTH(param_sets); i++)
        run_plane("scene", param_sets[i], shape, noisy_scene(shape, i), true);
}

static float *scaled_scene(lk_shape shape, double scale, double offset)
{
    float *pixels = noisy_scene(shape, 1);
    for (int i = 0; i < shape.rows * shape.cols; i++)
        pixels[i] = (float)(scale * pixels[i] + offset);
    return pixels;
}

/* Its extremes are everywhere, so any overshoot shows. */
static float *two_levels(lk_shape shape, float height)
{
    float *pixels = noisy_scene(shape, 2);
    for (int i = 0; i < shape.rows * shape.cols; i++)
        pixels[i] = pixels[i] > 0 ? height : 0;
    return pixels;
}

static void run_extremes(lk_shape shape)
{
    const lk_diffusion_params least_stable = {LK_VARIABLE, LK_ROF, 40, 1000, 1, 0.5, 0.249};
    const lk_diffusion_params linear = {LK_VARIABLE, LK_ROF, 3, 0.5, 0, 0.5, 0.2};
    const lk_diffusion_params ratio = {LK_VARIABLE, LK_RATIO, 3, 0.5, 1, 0.5, 0.2};
    run_plane("constant", defaults, shape, scaled_scene(shape, 0, 7.3), true);
    run_plane("constant", ratio, shape, scaled_scene(shape, 0, 7.3), true);
    run_plane("pedestal", defaults, shape, scaled_scene(shape, 1, 1e4), true);
    run_plane("tiny", defaults, shape, scaled_scene(shape, 1e-20, 0), true);
    run_plane("huge", defaults, shape, scaled_scene(shape, 1e25, 0), true);
    run_plane("huge", linear, shape, scaled_scene(shape, 1e25, 0), true);
    run_plane("two levels", least_stable, shape, two_levels(shape, 20), false);
    run_plane("two levels", defaults, shape, two_levels(shape, 0.3F), false);
}

void perona_malik_suite(bool quick)
{
    run_shapes(quick);
    if (quick)
        return;
    run_param_sets((lk_shape){53, 131});
    run_extremes((lk_shape){101, 67});
}
