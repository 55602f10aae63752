#include "tools/simulator/scene.h"

#include "daemon/io/text.h"
#include "tools/simulator/picture.h"
#include "tools/simulator/sun.h"

enum {
    LONGEST_PERIOD_PIXELS = 960, /* a scene that can repeat does, so that large frames are quick */
    MOST_CELLS = 10240,          /* along a side: a few planes of 400 MiB */
};

const char *const lk_scene_names[] = {[LK_SUN_GRANULATION] = "granulation",
                                      [LK_SUN_SPOTS] = "spots",
                                      [LK_SUN_DISK] = "disk",
                                      [LK_SUN_LIMB] = "limb",
                                      NULL};

bool lk_scene_open(lk_scene *self, const lk_conditions *conditions, int margin, lk_error *error)
{
    const int kind = lk_name_find(lk_scene_names, conditions->scene);
    const int cells = lk_cells_per_pixel(conditions);
    const lk_shape view = {conditions->format.shape.rows * cells,
                           conditions->format.shape.cols * cells};
    const int most = kind == LK_SUN_GRANULATION || kind == LK_SUN_SPOTS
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
                       "limit is %d; make the frame smaller",
                       LK_MAX(rows, cols), MOST_CELLS);
    if (!lk_plane_open(&self->light, rows, cols, error))
        return false;
    if (kind >= 0) {
        lk_sun_paint(self, kind, conditions->seed);
        return true;
    }
    return lk_picture_paint(self, conditions->scene, error) ||
           lk_fail_prefix(error, "scene %s", conditions->scene);
}

void lk_scene_close(lk_scene *self)
{
    lk_plane_close(&self->light);
}

double lk_scene_span(const lk_scene *self)
{
    return fmin(fmin(self->view.rows, self->view.cols), fmin(self->light.rows, self->light.cols));
}
