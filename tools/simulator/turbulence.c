#include "tools/simulator/turbulence.h"

#include <fftw3.h>
#include <stdlib.h>

/* The exponent and the coefficient of Kolmogorov's structure function. */
#define POWER (5.0 / 3)
#define STRUCTURE 6.88388

/* Stein's constants, for a covariance that is smooth at 1 and ends at 2. */
#define TAIL (POWER * (2 - POWER) / 18)
#define QUADRATIC (POWER / 2 - 2 * TAIL)
#define CONSTANT (TAIL + 1 - QUADRATIC)

struct lk_turbulence {
    double diameter;
    lk_random random;
    lk_plane amplitudes; /* three diameters wide: one for the aperture, and the covariance's two */
    fftwf_complex *field;
    fftwf_plan plan;
    /* An FFT makes two screens. The next is its real part (0) or its imaginary part (1). */
    int part;
};

static double covariance(double r)
{
    return r <= 1  ? CONSTANT - pow(r, POWER) + QUADRATIC * r * r
           : r < 2 ? TAIL * pow(2 - r, 3) / r
                   : 0;
}

static void find_amplitudes(lk_turbulence *self)
{
    const int side = self->amplitudes.cols, count = side * side;
    const double width = side / self->diameter;
    for (int row = 0; row < side; row++) {
        for (int col = 0; col < side; col++) {
            const double y = row / self->diameter, x = col / self->diameter;
            float *value = self->field[row * side + col];
            value[0] =
                (float)(covariance(hypot(y, x)) + covariance(hypot(width - y, x)) +
                        covariance(hypot(y, width - x)) + covariance(hypot(width - y, width - x)));
            value[1] = 0;
        }
    }
    fftwf_execute(self->plan);
    for (int i = 0; i < count; i++) /* only rounding can make a power negative */
        self->amplitudes.cells[i] = sqrtf(fmaxf(self->field[i][0], 0) / (float)count);
}

lk_turbulence *lk_turbulence_new(double diameter, lk_random random, lk_error *error)
{
    const int side = lk_fast_fft_length(3 * diameter);
    lk_turbulence *self = calloc(1, sizeof *self);
    if (!self || !lk_plane_open(&self->amplitudes, side, side, error) ||
        !(self->field = fftwf_alloc_complex((size_t)side * side)) ||
        !(self->plan = fftwf_plan_dft_2d(side, side, self->field, self->field, FFTW_FORWARD,
                                         FFTW_ESTIMATE))) {
        lk_error_set(error, "out of memory");
        lk_turbulence_free(self);
        return NULL;
    }
    self->diameter = diameter;
    self->random = random;
    find_amplitudes(self);
    return self;
}

void lk_turbulence_free(lk_turbulence *self)
{
    if (!self)
        return;
    fftwf_destroy_plan(self->plan);
    fftwf_free(self->field);
    lk_plane_close(&self->amplitudes);
    free(self);
}

static void make_field(lk_turbulence *self)
{
    const int count = (int)lk_plane_count(&self->amplitudes);
    lk_random_normals(&self->random, (float *)self->field, 2 * count);
    for (int i = 0; i < count; i++) {
        self->field[i][0] *= self->amplitudes.cells[i];
        self->field[i][1] *= self->amplitudes.cells[i];
    }
    fftwf_execute(self->plan);
}

void lk_turbulence_draw(lk_turbulence *self, float *phase)
{
    if (self->part == 0)
        make_field(self);
    const int side = (int)ceil(self->diameter), pitch = self->amplitudes.cols;
    const double slope = sqrt(2 * QUADRATIC) / self->diameter;
    const double down = slope * lk_random_normal(&self->random);
    const double across = slope * lk_random_normal(&self->random);
    for (int y = 0; y < side; y++)
        for (int x = 0; x < side; x++)
            *phase++ = (float)(sqrt(STRUCTURE / 2) *
                               (self->field[y * pitch + x][self->part] + down * y + across * x));
    self->part = !self->part;
}
