/* Paints a scene from a FITS image; see scene.h. */
#include <stdlib.h>

#include "daemon/formats/fits/reader.h"
#include "tools/simulator/scene.h"

static const double min_lit_share = 0.2; /* A pixel below this share of the mean counts as sky. */

typedef struct image {
    double *pixels;
    int rows, cols;
} image;

static bool read_image(image *self, const char *path, lk_error *error)
{
    lk_fits_reader *reader = lk_fits_open(path, error);
    if (!reader)
        return false;
    lk_frame frame = {.format = {lk_fits_images(reader)->format.shape, LK_FLOAT64}};
    *self = (image){malloc(lk_format_bytes(frame.format)), frame.format.shape.rows,
                    frame.format.shape.cols};
    const bool ok =
        self->pixels ? lk_fits_read(reader, 0, self->pixels, &frame, error) : lk_fail_memory(error);
    lk_fits_close(reader);
    return ok;
}

/* Missing and negative pixels give no light. */
static double light_at(const image *self, int row, int col)
{
    const double value = self->pixels[(size_t)row * self->cols + col];
    return isfinite(value) && value > 0 ? value : 0;
}

static double mean_above(const image *self, double threshold)
{
    double sum = 0, count = 0;
    for (int y = 0; y < self->rows; y++) {
        for (int x = 0; x < self->cols; x++) {
            const double light = light_at(self, y, x);
            sum += light >= threshold ? light : 0;
            count += light >= threshold;
        }
    }
    return sum / count;
}

static int mirror(int i, int length)
{
    i = lk_wrap(i, 2 * length);
    return i < length ? i : 2 * length - 1 - i;
}

static bool paint(const image *self, lk_scene *scene, lk_error *error)
{
    const double level = mean_above(self, min_lit_share * mean_above(self, 0));
    if (!isnormal(level))
        return lk_fail(error, "it holds no light: no pixel is above 0, or their sum is too large");
    const int bottom = self->rows - 1, right = self->cols - 1;
    const double corners = light_at(self, 0, 0) + light_at(self, 0, right) +
                           light_at(self, bottom, 0) + light_at(self, bottom, right);
    scene->sky = (float)(corners / 4 / level);
    scene->has_sky = scene->sky < min_lit_share;

    const int top = (self->rows - scene->view.rows) / 2 - scene->view.row;
    const int left = (self->cols - scene->view.cols) / 2 - scene->view.col;
    float *cell = scene->light.cells;
    for (int y = top; y < top + scene->light.rows; y++) {
        for (int x = left; x < left + scene->light.cols; x++) {
            const int row = mirror(y, self->rows), col = mirror(x, self->cols);
            *cell++ = scene->has_sky && (row != y || col != x)
                          ? scene->sky
                          : (float)(light_at(self, row, col) / level);
        }
    }
    return true;
}

bool lk_fits_scene_paint(lk_scene *scene, const char *path, lk_error *error)
{
    image self = {0};
    const bool ok = read_image(&self, path, error) && paint(&self, scene, error);
    free(self.pixels);
    return ok;
}
