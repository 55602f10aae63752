#include "tools/simulator/activity.h"

#include "tools/simulator/random.h"

static const struct {
    double flow_granules;        /* the flow's amplitude; much more would fold the scene over */
    double min_pace, max_pace;   /* of a node's oscillation, in radians per `evolve_frames` */
    float sky_margin;            /* light that is less than this above the sky counts as sky */
    double flare_peak;           /* as a multiple of the light that saturates a pixel */
    double min_onset, max_onset; /* when the flare starts, as a share of the burst */
    double rise;                 /* how long it takes to light up, as a share of the burst */
    double max_offset;           /* from the centre, as a share of the view's shorter side */
    double elongation;           /* the long axis is stretched, and the short one shrunk, by this */
    double max_squared_radius;   /* in the flare's radii; its light is negligible beyond this */
} model = {
    .flow_granules = 0.15,
    .min_pace = 1,
    .max_pace = 3,
    .sky_margin = 0.1F,
    .flare_peak = 3,
    .min_onset = 0.1,
    .max_onset = 0.7,
    .rise = 0.1,
    .max_offset = 0.1,
    .elongation = 1.5,
    .max_squared_radius = 5,
};

bool lk_activity_open(lk_activity *self, const lk_conditions *conditions, const lk_scene *scene,
                      double saturation_light, lk_error *error)
{
    const int rows = scene->light.rows, cols = scene->light.cols;
    *self = (lk_activity){
        .conditions = conditions, .scene = scene, .saturation_light = saturation_light};
    if (conditions->evolve_frames > 0 &&
        !lk_warp_open(&self->flow, (int)ceil(rows / scene->granule_cells),
                      (int)ceil(cols / scene->granule_cells), error))
        return false;
    return (conditions->evolve_frames == 0 && conditions->flare == 0) ||
           lk_plane_open(&self->light, rows, cols, error);
}

void lk_activity_close(lk_activity *self)
{
    lk_plane_close(&self->light);
    lk_warp_close(&self->flow);
}

/* A node of the flow that is next to the sky stays still, so that the limb does. */
static bool is_near_sky(const lk_activity *self, int row, int col)
{
    const lk_plane *light = &self->scene->light;
    for (int i = row - 1; self->scene->has_sky && i <= row + 1; i++) {
        const float *cells = lk_plane_row(light, i * light->rows / self->flow.rows);
        for (int j = col - 1; j <= col + 1; j++)
            if (cells[lk_wrap(j * light->cols / self->flow.cols, light->cols)] <
                self->scene->sky + model.sky_margin)
                return true;
    }
    return false;
}

static double oscillation(lk_random *random, double lifetimes)
{
    const double start = lk_random_uniform(random, 0, 2 * M_PI);
    return sin(start + lifetimes * lk_random_uniform(random, model.min_pace, model.max_pace));
}

/* Every node oscillates at its own pace, so that no frame is special and none repeats. */
static void apply_flow(lk_activity *self, int64_t number)
{
    lk_random random = lk_random_stream(self->conditions->seed, LK_RANDOM_FLOW, 0);
    const double lifetimes = (double)number / self->conditions->evolve_frames;
    lk_offset *move = self->flow.displacements;
    for (int row = 0; row < self->flow.rows; row++) {
        for (int col = 0; col < self->flow.cols; col++, move++) {
            const double amplitude =
                is_near_sky(self, row, col) ? 0 : model.flow_granules * self->scene->granule_cells;
            move->y = amplitude * oscillation(&random, lifetimes);
            move->x = amplitude * oscillation(&random, lifetimes);
        }
    }
    lk_warp_apply(&self->flow, &self->scene->light, &self->light);
}

/* The flare is an ellipse near the centre, which lights up quickly and fades slowly. */
static void add_flare(lk_activity *self, int64_t number)
{
    const int frames = self->conditions->frames;
    lk_random random = lk_random_stream(self->conditions->seed, LK_RANDOM_FLARE, number / frames);
    const double age = (double)(number % frames + 1) / frames -
                       lk_random_uniform(&random, model.min_onset, model.max_onset);
    if (age <= 0)
        return;
    const double peak =
        model.flare_peak * self->saturation_light * lk_smoothstep(age / model.rise) * exp(-age);
    const double span = lk_scene_short_side(self->scene),
                 angle = lk_random_uniform(&random, 0, M_PI);
    const double area = fmin(self->scene->view.rows, self->light.rows) *
                        fmin(self->scene->view.cols, self->light.cols) * self->conditions->flare;
    const double sine = sin(angle) / sqrt(area / M_PI), cosine = cos(angle) / sqrt(area / M_PI);
    const double top = self->light.rows / 2.0 +
                       span * lk_random_uniform(&random, -model.max_offset, model.max_offset);
    const double left = self->light.cols / 2.0 +
                        span * lk_random_uniform(&random, -model.max_offset, model.max_offset);

    for (int y = 0; y < self->light.rows; y++) {
        float *row = lk_plane_row(&self->light, y);
        for (int x = 0; x < self->light.cols; x++) {
            const double along = ((y - top) * sine + (x - left) * cosine) / model.elongation;
            const double across = ((y - top) * cosine - (x - left) * sine) * model.elongation;
            const double squared = along * along + across * across;
            if (squared < model.max_squared_radius)
                row[x] *= (float)(1 + peak * exp(-squared * squared));
        }
    }
}

const lk_plane *lk_activity_at(lk_activity *self, int64_t number)
{
    if (!self->light.cells)
        return NULL;
    if (self->flow.displacements)
        apply_flow(self, number);
    else
        lk_plane_crop(&self->scene->light, 0, 0, &self->light);
    if (self->conditions->flare > 0)
        add_flare(self, number);
    return &self->light;
}
