#include "tools/simulator/scene.h"

#include "daemon/util/text.h"
#include "tools/simulator/fits_scene.h"
#include "tools/simulator/night.h"
#include "tools/simulator/sun.h"

enum {
    LONGEST_PERIOD_PIXELS = 960, /* a scene that can repeat does, so that large frames are quick */
    MOST_CELLS = 10240,          /* along a side: a few planes of 400 MiB */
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
    const int most = kind == LK_SCENE_GRANULATION || kind == LK_SCENE_SPOTS
                         ? LK_MAX(LONGEST_PERIOD_PIXELS * cells, 2 * margin)
                         : INT32_MAX;
    const int rows = lk_quick_length(LK_MIN(view.rows + 2 * margin, most));
    const int cols = lk_quick_length(LK_MIN(view.cols + 2 * margin, most));
    *self = (lk_scene){
        .view = {(rows - view.rows) / 2, (cols - view.cols) / 2, view.rows, view.cols},
        .granule_cells = conditions->granule * lk_cells_per_resolution(conditions),
    };
    if (LK_MAX(rows, cols) > MOST_CELLS)
        return lk_fail(error,
                       "this scene would be %d cells wide, with room for blur and motion, and the "
                       "limit is %d; make the frame or the motion smaller",
                       LK_MAX(rows, cols), MOST_CELLS);
    if (!lk_plane_open(&self->light, rows, cols, error))
        return false;
    if (kind < 0)
        return lk_fits_scene_paint(self, conditions->scene, error) ||
               lk_fail_prefix(error, "scene %s", conditions->scene);
    if (kind < LK_SCENE_STAR)
        lk_sun_paint(self, kind, conditions->seed);
    else
        lk_night_paint(self, kind, conditions);
    return true;
}

void lk_scene_close(lk_scene *self)
{
    lk_plane_close(&self->light);
}

double lk_scene_span(const lk_scene *self)
{
    return fmin(fmin(self->view.rows, self->view.cols), fmin(self->light.rows, self->light.cols));
}
