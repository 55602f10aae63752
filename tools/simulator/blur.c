#include "tools/simulator/blur.h"

#include <fftw3.h>
#include <stdlib.h>

struct lk_blur {
    lk_plane plane;
    size_t frequencies;
    fftwf_complex *source, *product; /* spectra */
    fftwf_plan forward, backward;
};

lk_blur *lk_blur_new(int rows, int cols, lk_error *error)
{
    const size_t frequencies = (size_t)rows * (cols / 2 + 1);
    lk_blur *self = calloc(1, sizeof *self);
    if (!self || !lk_plane_open(&self->plane, rows, cols, error) ||
        !(self->source = fftwf_alloc_complex(frequencies)) ||
        !(self->product = fftwf_alloc_complex(frequencies)) ||
        !(self->forward =
              fftwf_plan_dft_r2c_2d(rows, cols, self->plane.cells, self->product, FFTW_ESTIMATE)) ||
        !(self->backward =
              fftwf_plan_dft_c2r_2d(rows, cols, self->product, self->plane.cells, FFTW_ESTIMATE))) {
        lk_error_set(error, "out of memory");
        lk_blur_free(self);
        return NULL;
    }
    self->frequencies = frequencies;
    return self;
}

void lk_blur_free(lk_blur *self)
{
    if (!self)
        return;
    fftwf_destroy_plan(self->backward);
    fftwf_destroy_plan(self->forward);
    fftwf_free(self->product);
    fftwf_free(self->source);
    lk_plane_close(&self->plane);
    free(self);
}

void lk_blur_load(lk_blur *self, const lk_plane *source, int row, int col)
{
    lk_plane_crop(source, row, col, &self->plane);
    fftwf_execute_dft_r2c(self->forward, self->plane.cells, self->source);
}

const lk_plane *lk_blur_apply(lk_blur *self, const lk_plane *psf)
{
    const float scale = 1 / (float)lk_plane_count(&self->plane);
    lk_plane_clear(&self->plane);
    for (int y = -psf->rows / 2; y < psf->rows / 2; y++) {
        const float *from = lk_plane_row(psf, y);
        float *to = lk_plane_row(&self->plane, y);
        for (int x = 0; x < psf->cols / 2; x++) {
            to[x] = scale * from[x];
            to[self->plane.cols - 1 - x] = scale * from[psf->cols - 1 - x];
        }
    }
    fftwf_execute(self->forward);
    for (size_t i = 0; i < self->frequencies; i++) {
        const float real = self->product[i][0], imaginary = self->product[i][1];
        self->product[i][0] = real * self->source[i][0] - imaginary * self->source[i][1];
        self->product[i][1] = real * self->source[i][1] + imaginary * self->source[i][0];
    }
    fftwf_execute(self->backward);
    return &self->plane;
}
