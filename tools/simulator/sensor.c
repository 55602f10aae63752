#include "tools/simulator/sensor.h"

#include "kernels/cpu/simd.h"
#include "tools/simulator/flat.h"

static const struct {
    double max_quiet_level;        /* of the quiet Sun, as a share of the full scale */
    double min_hot, max_hot;       /* a hot pixel's or a cosmic ray's signal over the quiet Sun's */
    double max_track_pixels;       /* of a cosmic ray */
    float exact_poisson_electrons; /* below this the normal approximation is too coarse */
} model = {.max_quiet_level = 0.45,
           .min_hot = 0.5,
           .max_hot = 5,
           .max_track_pixels = 5,
           .exact_poisson_electrons = 16};

static void make_defects(lk_sensor *self)
{
    const lk_conditions *conditions = self->conditions;
    lk_random random = lk_random_stream(lk_sensor_seed(conditions), LK_RANDOM_FLAT, 0);
    float *response = self->response.cells;
    lk_random_normals(&random, response, (int)lk_plane_count(&self->response));
    for (size_t i = 0; i < lk_plane_count(&self->response); i++)
        response[i] =
            (float)(conditions->electrons * fmax(1 + conditions->pattern * response[i], 0));
    lk_flat_apply_shading(conditions, &self->response);

    random = lk_random_stream(lk_sensor_seed(conditions), LK_RANDOM_HOT_PIXELS, 0);
    for (size_t i = 0; i < lk_plane_count(&self->dark); i++)
        if (lk_random_uniform(&random, 0, 1) < conditions->hot_pixels)
            self->dark.cells[i] =
                (float)(conditions->electrons *
                        lk_random_log_uniform(&random, model.min_hot, model.max_hot));
}

bool lk_sensor_open(lk_sensor *self, const lk_conditions *conditions, lk_error *error)
{
    const lk_shape shape = conditions->format.shape;
    const lk_pixel_type type = conditions->format.type;
    const double full = type == LK_UINT8 ? UINT8_MAX : type == LK_INT16 ? INT16_MAX : UINT16_MAX;
    const double quiet = conditions->electrons + conditions->bias_electrons;
    const bool is_uneven = conditions->pattern > 0 || lk_flat_has_shading(conditions);
    *self = (lk_sensor){.conditions = conditions,
                        .full_counts = full,
                        .gain = fmax(quiet / (model.max_quiet_level * full), 1)};
    if (!lk_plane_open(&self->response, is_uneven ? shape.rows : 1, shape.cols, error) ||
        !lk_plane_open(&self->dark, conditions->hot_pixels > 0 ? shape.rows : 1, shape.cols,
                       error) ||
        !lk_plane_open(&self->noise, 2, shape.cols, error))
        return false;
    make_defects(self);
    return true;
}

void lk_sensor_close(lk_sensor *self)
{
    lk_plane_close(&self->noise);
    lk_plane_close(&self->dark);
    lk_plane_close(&self->response);
}

double lk_sensor_saturation_light(const lk_sensor *self)
{
    return self->full_counts * self->gain / self->conditions->electrons;
}

/*
 * Converts light to the electrons that are read. For many electrons, one normal deviate gives both
 * photon and read noise, and a term in its square gives the skewness of the Poisson distribution.
 */
LK_INLINE void add_noise(lk_sensor *self, int row, float *restrict light, lk_random *random)
{
    const int count = self->noise.cols;
    const float read = (float)self->conditions->read_noise_electrons;
    const float *response = lk_plane_row(&self->response, row);
    const float *dark = lk_plane_row(&self->dark, row);
    float *deviates = lk_plane_row(&self->noise, 0), *means = lk_plane_row(&self->noise, 1);
    int faint = 0;
    lk_random_normals(random, deviates, count);
#pragma omp simd reduction(+ : faint)
    for (int x = 0; x < count; x++) {
        const float mean = LK_MAX(light[x], 0) * response[x] + dark[x], z = deviates[x];
        const float variance = LK_MAX(mean, model.exact_poisson_electrons) + read * read;
        light[x] = mean + sqrtf(variance) * z + mean / (6 * variance) * (z * z - 1);
        means[x] = mean;
        faint += mean < model.exact_poisson_electrons;
    }
    for (int x = 0; faint && x < count; x++)
        if (means[x] < model.exact_poisson_electrons)
            light[x] = (float)lk_random_poisson(random, means[x]) + read * deviates[x];
}

LK_INLINE void digitise(const lk_sensor *self, float *restrict values, void *restrict pixels)
{
    const int count = self->noise.cols;
    const lk_pixel_type type = self->conditions->format.type;
    const float bias = (float)self->conditions->bias_electrons, scale = (float)(1 / self->gain);
    const float full = (float)self->full_counts;
    for (int x = 0; x < count; x++)
        values[x] = LK_MIN((values[x] + bias) * scale, full);

    if (type == LK_UINT16) /* the common type has a loop that vectorises */
        for (int x = 0; x < count; x++)
            ((uint16_t *)pixels)[x] = (uint16_t)LK_MAX(values[x] + 0.5F, 0);
    else
        for (int x = 0; x < count; x++)
            lk_pixel_put(pixels, x, type, values[x]);
}

LK_INLINE void read_row(lk_sensor *self, int row, float *light, lk_random *random, void *pixels)
{
    const float *response = lk_plane_row(&self->response, row);
    if (self->conditions->is_perfect)
        for (int x = 0; x < self->noise.cols; x++)
            light[x] *= response[x];
    else
        add_noise(self, row, light, random);
    digitise(self, light, pixels);
}

LK_TARGET_AVX2
static void read_row_avx2(lk_sensor *self, int row, float *light, lk_random *random, void *pixels)
{
    read_row(self, row, light, random, pixels);
}

void lk_sensor_read(lk_sensor *self, int row, float *light, lk_random *random, void *pixels)
{
    if (lk_simd_best() == LK_SIMD_AVX2)
        read_row_avx2(self, row, light, random, pixels);
    else
        read_row(self, row, light, random, pixels);
}

void lk_sensor_add_cosmic_rays(const lk_sensor *self, lk_random random, void *pixels)
{
    const lk_conditions *conditions = self->conditions;
    const lk_format format = conditions->format;
    for (int i = 0; i < conditions->cosmic_rays; i++) {
        lk_offset at;
        at.y = lk_random_uniform(&random, 0, format.shape.rows);
        at.x = lk_random_uniform(&random, 0, format.shape.cols);
        const double angle = lk_random_uniform(&random, 0, 2 * M_PI);
        const double counts = conditions->electrons / self->gain *
                              lk_random_log_uniform(&random, model.min_hot, model.max_hot);
        for (int left = (int)lk_random_uniform(&random, 1, model.max_track_pixels + 1);
             left > 0 && fmin(at.y, at.x) >= 0 && at.y < format.shape.rows &&
             at.x < format.shape.cols;
             left--, at = lk_offset_polar(at, 1, angle)) {
            const size_t pixel = (size_t)at.y * format.shape.cols + (size_t)at.x;
            lk_pixel_put(pixels, pixel, format.type,
                         fmin(lk_pixel(pixels, pixel, format.type) + counts, self->full_counts));
        }
    }
}

static double master_at(const lk_sensor *self, lk_calibration_part which, int row, int col)
{
    const double dark = lk_plane_row(&self->dark, row)[col];
    switch (which) {
    case LK_PART_DARK:
        return fmin((dark + self->conditions->bias_electrons) / self->gain, self->full_counts);
    case LK_PART_FLAT:
        return lk_plane_row(&self->response, row)[col] / self->conditions->electrons;
    default:
        return dark > 0;
    }
}

void lk_sensor_master(const lk_sensor *self, lk_calibration_part which, float *pixels)
{
    const lk_shape shape = self->conditions->format.shape;
    for (int row = 0; row < shape.rows; row++)
        for (int col = 0; col < shape.cols; col++)
            *pixels++ = (float)master_at(self, which, row, col);
}
