#include "tools/simulator/plane.h"

#include <fftw3.h>
#include <string.h>

bool lk_plane_open(lk_plane *self, int rows, int cols, lk_error *error)
{
    *self = (lk_plane){fftwf_alloc_real((size_t)rows * cols), rows, cols};
    if (!self->cells)
        return lk_fail_memory(error);
    lk_plane_clear(self);
    return true;
}

void lk_plane_close(lk_plane *self)
{
    fftwf_free(self->cells);
}

void lk_plane_clear(lk_plane *self)
{
    memset(self->cells, 0, lk_plane_count(self) * sizeof(float));
}

void lk_plane_read(const lk_plane *self, int row, int col, int count, float *to)
{
    for (col = lk_wrap(col, self->cols); count > 0; col = 0) {
        const int run = LK_MIN(count, self->cols - col);
        to = mempcpy(to, lk_plane_row(self, row) + col, run * sizeof(float));
        count -= run;
    }
}

void lk_plane_crop(const lk_plane *self, int row, int col, lk_plane *to)
{
    for (int y = 0; y < to->rows; y++)
        lk_plane_read(self, row + y, col, to->cols, lk_plane_row(to, y));
}

/* Lengths with a factor of 7, or with many of 3 and 5, were measured to take 50% longer. */
int lk_fast_fft_length(double min_length)
{
    for (int sixteens = (int)fmax(ceil(min_length / 16), 1);; sixteens++) {
        const int odd = sixteens >> __builtin_ctz(sixteens);
        if (odd == 9 || 15 % odd == 0)
            return 16 * sixteens;
    }
}
