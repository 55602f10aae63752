#include "tools/simulator/scene.h"

#include "daemon/util/text.h"

enum {
    MAX_PERIOD_PIXELS = 960, /* a scene that can repeat does, so that large frames are quick */
    MAX_SIDE_CELLS = 10240,  /* which makes a few planes of 400 MiB */
};

const char *const lk_scene_names[] = {[LK_SCENE_GRANULATION] = "granulation",
                                      [LK_SCENE_SPOTS] = "spots",
                                      [LK_SCENE_DISK] = "disk",
                                      [LK_SCENE_LIMB] = "limb",
                                      [LK_SCENE_STAR] = "star",
                                      [LK_SCENE_BINARY] = "binary",
                                      [LK_SCENE_STARS] = "stars",
                                      [LK_SCENE_PLANET] = "planet",
                                      NULL};

bool lk_scene_open(lk_scene *self, const lk_conditions *conditions, int margin, lk_error *error)
{
    const int kind = lk_name_find(lk_scene_names, conditions->scene);
    const int cells = lk_cells_per_pixel(conditions);
    const lk_shape view = {conditions->format.shape.rows * cells,
                           conditions->format.shape.cols * cells};
    const int max_side = kind == LK_SCENE_GRANULATION || kind == LK_SCENE_SPOTS
                             ? LK_MAX(MAX_PERIOD_PIXELS * cells, 2 * margin)
                             : INT32_MAX;
    const int rows = lk_fast_fft_length(LK_MIN(view.rows + 2 * margin, max_side));
    const int cols = lk_fast_fft_length(LK_MIN(view.cols + 2 * margin, max_side));
    *self = (lk_scene){
        .kind = kind,
        .view = {(rows - view.rows) / 2, (cols - view.cols) / 2, view.rows, view.cols},
        .granule_cells = conditions->granule * lk_cells_per_resolution(conditions),
    };
    if (LK_MAX(rows, cols) > MAX_SIDE_CELLS)
        return lk_fail(error,
                       "this scene would be %d cells wide, with room for blur and motion, and the "
                       "limit is %d; make the frame or the motion smaller",
                       LK_MAX(rows, cols), MAX_SIDE_CELLS);
    return lk_plane_open(&self->light, rows, cols, error);
}

double lk_scene_short_side(const lk_scene *self)
{
    return fmin(fmin(self->view.rows, self->view.cols), fmin(self->light.rows, self->light.cols));
}
