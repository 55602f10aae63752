#include "tools/simulator/anisoplanatism.h"

/* The cells that a node affects along one axis, which are those between its two neighbours. */
typedef struct node_span {
    int first, count;
    double centre, spacing;
} node_span;

static node_span span_of(int node, int nodes, int cells)
{
    const double spacing = (double)cells / nodes;
    return (node_span){(int)ceil((node - 1) * spacing), (int)ceil(2 * spacing), node * spacing,
                       spacing};
}

static float weight_at(node_span self, int i)
{
    return (float)lk_smoothstep(1 - fabs(self.first + i - self.centre) / self.spacing);
}

/* Each cell counts for its nearest node. */
static void find_shares(lk_anisoplanatism *self, const lk_scene *scene)
{
    const lk_plane *light = &scene->light;
    const lk_rect view = scene->view;
    const float min_light = 1e-6F; /* keeps the total above 0 if every cell is dark */
    double total = 0;
    for (int y = LK_MAX(view.row, 0); y < LK_MIN(view.row + view.rows, light->rows); y++) {
        float *shares =
            lk_plane_row(&self->shares, (int)lround((double)y * self->shares.rows / light->rows));
        for (int x = LK_MAX(view.col, 0); x < LK_MIN(view.col + view.cols, light->cols); x++)
            shares[lround((double)x * self->shares.cols / light->cols) % self->shares.cols] +=
                lk_plane_row(light, y)[x] + min_light;
    }
    for (size_t i = 0; i < lk_plane_count(&self->shares); i++)
        total += self->shares.cells[i];
    for (size_t i = 0; i < lk_plane_count(&self->shares); i++)
        self->shares.cells[i] /= (float)total;
}

bool lk_anisoplanatism_open(lk_anisoplanatism *self, const lk_scene *scene, int rows, int cols,
                            int psf_side, lk_error *error)
{
    const lk_plane *light = &scene->light;
    *self = (lk_anisoplanatism){
        .psf_side = psf_side,
        .tile =
            lk_blur_new(lk_fast_fft_length(span_of(0, rows, light->rows).count + psf_side),
                        lk_fast_fft_length(span_of(0, cols, light->cols).count + psf_side), error),
    };
    if (!self->tile || !lk_warp_open(&self->warp, rows, cols, error) ||
        !lk_plane_open(&self->shares, rows, cols, error) ||
        !lk_plane_open(&self->blurred, light->rows, light->cols, error) ||
        !lk_plane_open(&self->moved, light->rows, light->cols, error))
        return false;
    find_shares(self, scene);
    return true;
}

void lk_anisoplanatism_close(lk_anisoplanatism *self)
{
    lk_plane_close(&self->moved);
    lk_plane_close(&self->blurred);
    lk_plane_close(&self->shares);
    lk_warp_close(&self->warp);
    lk_blur_free(self->tile);
}

void lk_anisoplanatism_add(lk_anisoplanatism *self, const lk_plane *light, int row, int col,
                           const lk_plane *psf, lk_offset motion)
{
    const node_span down = span_of(row, self->warp.rows, light->rows);
    const node_span across = span_of(col, self->warp.cols, light->cols);
    const int border = self->psf_side / 2;
    self->warp.displacements[row * self->warp.cols + col] = motion;
    lk_blur_load(self->tile, light, down.first - border, across.first - border);
    const lk_plane *tile = lk_blur_apply(self->tile, psf);

    float *weights = self->moved.cells; /* `moved` is unused until all nodes are added */
    for (int x = 0; x < across.count; x++)
        weights[x] = weight_at(across, x);
    for (int y = 0; y < down.count; y++) {
        const float weight = weight_at(down, y), *from = lk_plane_row(tile, border + y) + border;
        float *to = lk_plane_row(&self->blurred, down.first + y);
        for (int x = 0; x < across.count; x++)
            to[lk_wrap(across.first + x, light->cols)] += weight * weights[x] * from[x];
    }
}

const lk_plane *lk_anisoplanatism_finish(lk_anisoplanatism *self)
{
    lk_warp_apply(&self->warp, &self->blurred, &self->moved);
    lk_plane_clear(&self->blurred);
    return &self->moved;
}
