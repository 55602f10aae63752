#include "tools/simulator/simulator.h"

#include <stdlib.h>
#include <string.h>

#include "tools/simulator/activity.h"
#include "tools/simulator/atmosphere.h"
#include "tools/simulator/glitch.h"

struct lk_simulator {
    lk_conditions conditions;
    lk_scene scene;
    lk_activity activity;
    lk_atmosphere *atmosphere;
    lk_sensor sensor;
    lk_plane cells, light; /* one row of the scene's cells, and one of the sensor's pixels */
    void *scratch_row;

    int64_t number; /* of the next frame */
    lk_truth last;
    void *last_pixels; /* NULL unless frames can freeze */
};

static bool paint_scene(lk_scene *scene, const lk_conditions *conditions, lk_error *error)
{
    if (scene->kind == LK_SCENE_FITS)
        return lk_fits_scene_paint(scene, conditions->scene, error) ||
               lk_fail_prefix(error, "scene %s", conditions->scene);
    if (scene->kind < LK_SCENE_STAR)
        lk_sun_paint(scene, conditions->seed);
    else
        lk_night_paint(scene, conditions);
    return true;
}

static bool open_parts(lk_simulator *self, lk_error *error)
{
    const lk_conditions *conditions = &self->conditions;
    const int margin = lk_atmosphere_margin(conditions); /* The scene depends on it. */
    if (conditions->is_perfect)
        lk_conditions_remove_flaws(&self->conditions);
    const lk_format format = conditions->format;
    const bool can_freeze =
        conditions->glitches > 0 && conditions->glitch_kinds & 1U << LK_GLITCH_FROZEN;
    if (!(self->scratch_row = calloc(format.shape.cols, lk_pixel_bytes(format.type))) ||
        (can_freeze && !(self->last_pixels = malloc(lk_format_bytes(format)))))
        return lk_fail_memory(error);
    return lk_scene_open(&self->scene, conditions, margin, error) &&
           paint_scene(&self->scene, conditions, error) &&
           lk_sensor_open(&self->sensor, conditions, error) &&
           lk_activity_open(&self->activity, conditions, &self->scene,
                            lk_sensor_saturation_light(&self->sensor), error) &&
           (self->atmosphere = lk_atmosphere_new(conditions, &self->scene, error)) &&
           lk_plane_open(&self->cells, 1, self->scene.view.cols, error) &&
           lk_plane_open(&self->light, 1, format.shape.cols, error);
}

lk_simulator *lk_simulator_new(const lk_conditions *conditions, lk_error *error)
{
    lk_simulator *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self)
        return NULL;
    self->conditions = *conditions;
    if (open_parts(self, error))
        return self;
    lk_simulator_free(self);
    return NULL;
}

void lk_simulator_free(lk_simulator *self)
{
    if (!self)
        return;
    lk_plane_close(&self->light);
    lk_plane_close(&self->cells);
    lk_atmosphere_free(self->atmosphere);
    lk_activity_close(&self->activity);
    lk_sensor_close(&self->sensor);
    lk_plane_close(&self->scene.light);
    free(self->last_pixels);
    free(self->scratch_row);
    free(self);
}

const lk_sensor *lk_simulator_sensor(const lk_simulator *self)
{
    return &self->sensor;
}

static void read_cells(lk_simulator *self, const lk_plane *image, int row, int col)
{
    const int count = self->cells.cols;
    lk_plane_read(image, row, col, count, self->cells.cells);
    for (int x = 0; self->scene.has_sky && x < count; x++)
        if (row < 0 || row >= image->rows || col + x < 0 || col + x >= image->cols)
            self->cells.cells[x] = self->scene.sky;
}

/* Adds `share` of the mean of each pixel's cells to `light`, from the cell `row`, `col` on. */
static void bin_row(lk_simulator *self, const lk_plane *image, int row, int col, double share)
{
    const int side = self->cells.cols / self->light.cols, count = self->light.cols;
    const float weight = (float)(share / (side * side)), *cells = self->cells.cells;
    float *restrict light = self->light.cells;
    for (int i = 0; i < side; i++) {
        read_cells(self, image, row + i, col);
        for (int j = 0; j < side; j++)
            for (int x = 0; x < count; x++)
                light[x] += weight * cells[x * side + j];
    }
}

/* Darks, flats and each further sensor have noise of their own, whatever the seed. */
static lk_random sensor_stream(const lk_simulator *self, lk_random_purpose purpose)
{
    const lk_conditions *conditions = &self->conditions;
    const uint64_t other =
        (uint64_t)(lk_sensor_seed(conditions) ^ conditions->seed) * LK_KINDS + conditions->kind;
    return lk_random_stream(conditions->seed + (other << 31), purpose, self->number);
}

/* `exposure` has no `light` for a dark or a flat. */
static void read_out(lk_simulator *self, const lk_exposure *exposure, const lk_glitch *glitch,
                     double transmission, char *pixels)
{
    const lk_format format = self->conditions.format;
    const int side = lk_cells_per_pixel(&self->conditions);
    const float stray_light =
        (float)(glitch->stray_light * lk_sensor_saturation_light(&self->sensor));
    lk_random random = sensor_stream(self, LK_RANDOM_NOISE);

    for (int y = 0; y < format.shape.rows; y++) {
        const lk_offset offset = lk_glitch_row_offset(glitch, y);
        for (int x = 0; x < format.shape.cols; x++)
            self->light.cells[x] =
                stray_light + (self->conditions.kind == LK_FLAT ? (float)transmission : 0);
        if (exposure->light)
            bin_row(self, exposure->light, exposure->view.row + y * side + (int)lround(offset.y),
                    exposure->view.col + (int)lround(offset.x), transmission);
        lk_glitch_apply_shadow(glitch, y, self->light.cells, format.shape.cols);
        lk_sensor_read(&self->sensor, y, self->light.cells, &random, pixels);
        lk_glitch_corrupt_row(glitch, format, y, pixels, self->scratch_row);
        pixels += format.shape.cols * lk_pixel_bytes(format.type);
    }
}

static double transmission_of(const lk_simulator *self, const lk_glitch *glitch)
{
    lk_random random = lk_random_stream(self->conditions.seed, LK_RANDOM_CLOUD, self->number);
    return glitch->transmission >= 0 ? glitch->transmission
                                     : 1 - lk_random_uniform(&random, 0, self->conditions.cloud);
}

lk_truth lk_simulator_draw(lk_simulator *self, void *pixels)
{
    const size_t bytes = lk_format_bytes(self->conditions.format);
    const lk_exposure exposure =
        self->conditions.kind != LK_SCIENCE
            ? (lk_exposure){0}
            : lk_atmosphere_expose(self->atmosphere, self->number,
                                   lk_activity_at(&self->activity, self->number));
    const lk_glitch glitch = lk_glitch_draw(&self->conditions, &self->scene, self->number,
                                            self->last.glitch == LK_GLITCH_NONE);
    if (glitch.kind == LK_GLITCH_FROZEN) {
        memcpy(pixels, self->last_pixels, bytes);
    } else {
        self->last = (lk_truth){.strehl = exposure.strehl,
                                .d_over_r0 = exposure.d_over_r0,
                                .shift_x = exposure.motion_pixels.x,
                                .shift_y = exposure.motion_pixels.y,
                                .transmission = transmission_of(self, &glitch)};
        read_out(self, &exposure, &glitch, self->last.transmission, pixels);
        lk_sensor_add_cosmic_rays(&self->sensor, sensor_stream(self, LK_RANDOM_COSMIC_RAYS),
                                  pixels);
        if (self->last_pixels)
            memcpy(self->last_pixels, pixels, bytes);
    }
    self->last.glitch = glitch.kind;
    self->number++;
    return self->last;
}
