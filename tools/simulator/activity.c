#include "tools/simulator/activity.h"

#include "tools/simulator/random.h"

static const double flow_reach = 0.15; /* in granules; much more would fold the scene over */
static const double flare_peak = 3;    /* times what saturates */

bool lk_activity_open(lk_activity *self, const lk_conditions *conditions, const lk_scene *scene,
                      double saturating, lk_error *error)
{
    const int rows = scene->light.rows, cols = scene->light.cols;
    *self = (lk_activity){.conditions = conditions, .scene = scene, .saturating = saturating};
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

/* Flows must leave the limb where it is. */
static bool is_near_sky(const lk_activity *self, int row, int col)
{
    const lk_plane *light = &self->scene->light;
    for (int i = row - 1; self->scene->has_sky && i <= row + 1; i++) {
        const float *cells = lk_plane_row(light, i * light->rows / self->flow.rows);
        for (int j = col - 1; j <= col + 1; j++)
            if (cells[lk_wrap(j * light->cols / self->flow.cols, light->cols)] <
                self->scene->sky + 0.1F)
                return true;
    }
    return false;
}

static double swing(lk_random *random, double lifetimes)
{
    const double start = lk_random_between(random, 0, 2 * M_PI);
    return sin(start + lifetimes * lk_random_between(random, 1, 3));
}

/* Every node swings at its own pace, so that no frame is special and none comes back. */
static void flow(lk_activity *self, int64_t number)
{
    lk_random random = lk_random_stream(self->conditions->seed, LK_RANDOM_FLOW, 0);
    const double lifetimes = (double)number / self->conditions->evolve_frames;
    lk_offset *move = self->flow.moves;
    for (int row = 0; row < self->flow.rows; row++) {
        for (int col = 0; col < self->flow.cols; col++, move++) {
            const double reach =
                is_near_sky(self, row, col) ? 0 : flow_reach * self->scene->granule_cells;
            move->y = reach * swing(&random, lifetimes);
            move->x = reach * swing(&random, lifetimes);
        }
    }
    lk_warp_apply(&self->flow, &self->scene->light, &self->light);
}

/* An ellipse near the middle, which lights up within a tenth of the burst and slowly fades. */
static void flare(lk_activity *self, int64_t number)
{
    const int frames = self->conditions->frames;
    lk_random random = lk_random_stream(self->conditions->seed, LK_RANDOM_FLARE, number / frames);
    const double age =
        (double)(number % frames + 1) / frames - lk_random_between(&random, 0.1, 0.7);
    if (age <= 0)
        return;
    const double peak = flare_peak * self->saturating * lk_ease(age / 0.1) * exp(-age);
    const double span = lk_scene_span(self->scene), angle = lk_random_between(&random, 0, M_PI);
    const double area = fmin(self->scene->view.rows, self->light.rows) *
                        fmin(self->scene->view.cols, self->light.cols) * self->conditions->flare;
    const double sine = sin(angle) / sqrt(area / M_PI), cosine = cos(angle) / sqrt(area / M_PI);
    const double top = self->light.rows / 2.0 + span * lk_random_between(&random, -0.1, 0.1);
    const double left = self->light.cols / 2.0 + span * lk_random_between(&random, -0.1, 0.1);

    for (int y = 0; y < self->light.rows; y++) {
        float *row = lk_plane_row(&self->light, y);
        for (int x = 0; x < self->light.cols; x++) {
            const double along = ((y - top) * sine + (x - left) * cosine) / 1.5;
            const double across = ((y - top) * cosine - (x - left) * sine) * 1.5;
            const double squared = along * along + across * across;
            if (squared < 5)
                row[x] *= (float)(1 + peak * exp(-squared * squared));
        }
    }
}

const lk_plane *lk_activity_at(lk_activity *self, int64_t number)
{
    if (!self->light.cells)
        return NULL;
    if (self->flow.moves)
        flow(self, number);
    else
        lk_plane_cut(&self->scene->light, 0, 0, &self->light);
    if (self->conditions->flare > 0)
        flare(self, number);
    return &self->light;
}
