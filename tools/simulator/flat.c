#include "tools/simulator/flat.h"

#include "tools/simulator/random.h"
#include "tools/simulator/texture.h"

/* Lengths are in pixels. */
static const struct {
    double min_speck_radius, max_speck_radius; /* dust lies on the sensor, so its shadow is small */
    double min_speck_opacity, max_speck_opacity;
    double mottle_grain;
    double min_fringe_period, max_fringe_period;
    double fringe_bend_length; /* over which fringes bend by about one period */
    double edge_width;         /* of the shadow of a speck or of the field stop */
} model = {
    .min_speck_radius = 2,
    .max_speck_radius = 6,
    .min_speck_opacity = 0.2,
    .max_speck_opacity = 0.6,
    .mottle_grain = 4,
    .min_fringe_period = 10,
    .max_fringe_period = 30,
    .fringe_bend_length = 200,
    .edge_width = 2,
};

/* Returns 1 inside the circle and 0 outside it, with a soft edge. */
static double inside(lk_circle circle, int row, int col)
{
    const double distance = hypot(row - circle.centre.y, col - circle.centre.x);
    return lk_smoothstep((circle.radius - distance) / model.edge_width + 0.5);
}

static void add_speck(lk_plane *response, lk_random *random)
{
    lk_circle speck;
    speck.centre.y = lk_random_uniform(random, 0, response->rows - 1);
    speck.centre.x = lk_random_uniform(random, 0, response->cols - 1);
    speck.radius = lk_random_log_uniform(random, model.min_speck_radius, model.max_speck_radius);
    const double opacity =
        lk_random_uniform(random, model.min_speck_opacity, model.max_speck_opacity);
    const int row = (int)speck.centre.y, col = (int)speck.centre.x;
    const int extent = (int)ceil(speck.radius + model.edge_width);
    for (int y = LK_MAX(row - extent, 0); y < LK_MIN(row + extent + 1, response->rows); y++)
        for (int x = LK_MAX(col - extent, 0); x < LK_MIN(col + extent + 1, response->cols); x++)
            lk_plane_row(response, y)[x] *= (float)(1 - opacity * inside(speck, y, x));
}

/* Returns noise of 1 rms with features `grain` pixels apart. It repeats in no frame. */
static double smooth_noise(uint64_t key, double grain, int row, int col)
{
    static const double noise_rms = 0.337; /* measured over 600 x 600 pixels */
    const lk_texture texture = {key, LK_MAX_SIDE, LK_MAX_SIDE};
    const double period = grain * LK_MAX_SIDE;
    return lk_texture_noise(texture, (lk_offset){row / period, col / period}) / noise_rms;
}

static void add_mottle(lk_plane *response, double rms, lk_random random)
{
    const uint64_t key = lk_random_bits(&random);
    for (int y = 0; y < response->rows; y++)
        for (int x = 0; x < response->cols; x++)
            lk_plane_row(response, y)[x] *=
                (float)fmax(1 + rms * smooth_noise(key, model.mottle_grain, y, x), 0);
}

static void add_fringes(lk_plane *response, double amplitude, lk_random random)
{
    const uint64_t key = lk_random_bits(&random);
    const double period =
        lk_random_log_uniform(&random, model.min_fringe_period, model.max_fringe_period);
    const lk_offset wave =
        lk_offset_polar((lk_offset){0}, 1 / period, lk_random_uniform(&random, 0, M_PI));
    for (int y = 0; y < response->rows; y++) {
        for (int x = 0; x < response->cols; x++) {
            const double bend = smooth_noise(key, model.fringe_bend_length, y, x) / 2;
            const double turns = wave.y * y + wave.x * x + bend;
            lk_plane_row(response, y)[x] *= (float)(1 + amplitude * sin(2 * M_PI * turns));
        }
    }
}

static void add_field_stop(lk_plane *response, double share)
{
    const lk_circle stop = {{(response->rows - 1) / 2.0, (response->cols - 1) / 2.0},
                            share * LK_MIN(response->rows, response->cols) / 2};
    for (int y = 0; y < response->rows; y++)
        for (int x = 0; x < response->cols; x++)
            lk_plane_row(response, y)[x] *= (float)inside(stop, y, x);
}

bool lk_flat_has_shading(const lk_conditions *conditions)
{
    return conditions->dust > 0 || conditions->mottle > 0 || conditions->fringes > 0 ||
           conditions->field_stop > 0;
}

void lk_flat_apply_shading(const lk_conditions *conditions, lk_plane *response)
{
    const int seed = lk_sensor_seed(conditions);
    lk_random dust_random = lk_random_stream(seed, LK_RANDOM_DUST, 0);
    for (int i = 0; i < conditions->dust; i++)
        add_speck(response, &dust_random);
    if (conditions->mottle > 0)
        add_mottle(response, conditions->mottle, lk_random_stream(seed, LK_RANDOM_MOTTLE, 0));
    if (conditions->fringes > 0)
        add_fringes(response, conditions->fringes, lk_random_stream(seed, LK_RANDOM_FRINGES, 0));
    if (conditions->field_stop > 0)
        add_field_stop(response, conditions->field_stop);
}
