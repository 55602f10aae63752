#include "tools/simulator/pupil.h"

#include <complex.h>
#include <fftw3.h>
#include <stdlib.h>

struct lk_pupil {
    int side;
    lk_plane aperture;   /* 1 where it is open */
    double centre;       /* of `aperture`, along each axis */
    double area, moment; /* the open samples' count, and their second moment along one axis */
    /* The wave in the pupil and in the focal plane. The aperture lies in the corner of `pupil`. */
    float complex *pupil, *focus;
    float complex *phasors; /* work space, for a row of the aperture */
    fftwf_plan plan;
};

static void init_aperture(lk_pupil *self, double diameter, double obstruction)
{
    self->centre = (self->aperture.cols - 1) / 2.0;
    for (int y = 0; y < self->aperture.rows; y++) {
        for (int x = 0; x < self->aperture.cols; x++) {
            const double radius = hypot(y - self->centre, x - self->centre);
            const bool open = radius <= diameter / 2 && radius >= obstruction * diameter / 2;
            lk_plane_row(&self->aperture, y)[x] = open;
            self->area += open;
            self->moment += open * pow(x - self->centre, 2);
        }
    }
    for (int i = 0; i < self->side * self->side; i++)
        self->pupil[i] = 0;
}

lk_pupil *lk_pupil_new(int side, double sampling, double obstruction, lk_error *error)
{
    const int samples = (int)ceil(side / sampling);
    lk_pupil *self = calloc(1, sizeof *self);
    if (!self || !lk_plane_open(&self->aperture, samples, samples, error) ||
        !(self->pupil = fftwf_alloc_complex((size_t)side * side)) ||
        !(self->focus = fftwf_alloc_complex((size_t)side * side)) ||
        !(self->phasors = fftwf_alloc_complex(samples)) ||
        !(self->plan = fftwf_plan_dft_2d(side, side, self->pupil, self->focus, FFTW_FORWARD,
                                         FFTW_ESTIMATE))) {
        lk_error_set(error, "out of memory");
        lk_pupil_free(self);
        return NULL;
    }
    self->side = side;
    init_aperture(self, side / sampling, obstruction);
    return self;
}

void lk_pupil_free(lk_pupil *self)
{
    if (!self)
        return;
    fftwf_destroy_plan(self->plan);
    fftwf_free(self->phasors);
    fftwf_free(self->focus);
    fftwf_free(self->pupil);
    lk_plane_close(&self->aperture);
    free(self);
}

const lk_plane *lk_pupil_aperture(const lk_pupil *self)
{
    return &self->aperture;
}

lk_offset lk_pupil_tilt(const lk_pupil *self, const float *phase)
{
    const float *open = self->aperture.cells;
    lk_offset sum = {0};
    for (int y = 0; y < self->aperture.rows; y++) {
        for (int x = 0; x < self->aperture.cols; x++) {
            const double value = *open++ * *phase++;
            sum.y += value * (y - self->centre);
            sum.x += value * (x - self->centre);
        }
    }
    const double cells = self->side / (2 * M_PI * self->moment);
    return (lk_offset){sum.y * cells, sum.x * cells};
}

static float complex phasor(double radians)
{
    return cosf((float)radians) + I * sinf((float)radians);
}

/* Returns the Strehl ratio that a peak at `at` would have. `at` may lie between cells. */
static double strehl_at(lk_pupil *self, lk_offset at)
{
    const int samples = self->aperture.cols;
    const double step = -2 * M_PI / self->side;
    for (int x = 0; x < samples; x++)
        self->phasors[x] = phasor(step * at.x * x);
    float complex wave = 0;
    for (int y = 0; y < samples; y++) {
        float complex row = 0;
        for (int x = 0; x < samples; x++)
            row += self->pupil[y * self->side + x] * self->phasors[x];
        wave += row * phasor(step * at.y * y);
    }
    return pow(cabsf(wave) / self->area, 2);
}

/*
 * Moves `at` by at most two of `step`, to the top of a parabola through three heights of the PSF.
 * Returns the height there.
 */
static double refine_along(lk_pupil *self, lk_offset *at, double height, lk_offset step)
{
    const double before = strehl_at(self, (lk_offset){at->y - step.y, at->x - step.x});
    const double after = strehl_at(self, (lk_offset){at->y + step.y, at->x + step.x});
    const double curvature = 2 * height - before - after;
    const double steps = curvature > 0 ? fmax(-2, fmin((after - before) / (2 * curvature), 2)) : 0;
    *at = (lk_offset){at->y + steps * step.y, at->x + steps * step.x};
    return strehl_at(self, *at);
}

static double peak_near(lk_pupil *self, lk_offset at)
{
    static const lk_offset steps[] = {{0, 0.3}, {0.3, 0}, {0.1, 0.1}, {0.1, -0.1}};
    double height = strehl_at(self, at);
    for (int i = 0; i < LK_LENGTH(steps); i++)
        height = refine_along(self, &at, height, steps[i]);
    return height;
}

static bool is_peak(const lk_plane *psf, int y, int x)
{
    const float *row = lk_plane_row(psf, y);
    return row[x] >= row[lk_wrap(x - 1, psf->cols)] && row[x] >= row[lk_wrap(x + 1, psf->cols)] &&
           row[x] >= lk_plane_row(psf, y - 1)[x] && row[x] >= lk_plane_row(psf, y + 1)[x];
}

/* Any high speckle may be the highest, as one between cells shows as little as 73% of itself. */
static double find_strehl(lk_pupil *self, const lk_plane *psf, float brightest)
{
    const float min_share = 0.7F;
    double strehl = 0;
    for (int y = 0; y < psf->rows; y++)
        for (int x = 0; x < psf->cols; x++)
            if (psf->cells[y * psf->cols + x] > min_share * brightest && is_peak(psf, y, x))
                strehl = fmax(strehl, peak_near(self, (lk_offset){y, x}));
    return strehl;
}

double lk_pupil_psf(lk_pupil *self, const float *phase, lk_offset move, lk_plane *psf)
{
    const int samples = self->aperture.cols, count = self->side * self->side;
    const double step = 2 * M_PI / self->side;
    for (int y = 0; y < samples; y++)
        for (int x = 0; x < samples; x++)
            if (self->aperture.cells[y * samples + x] > 0)
                self->pupil[y * self->side + x] =
                    phasor(phase[y * samples + x] + step * (move.y * y + move.x * x));
    fftwf_execute(self->plan);

    const float scale = (float)(1 / (self->area * count));
    float brightest = 0;
#pragma omp simd reduction(max : brightest)
    for (int i = 0; i < count; i++) {
        const float real = crealf(self->focus[i]), imaginary = cimagf(self->focus[i]);
        psf->cells[i] = scale * (real * real + imaginary * imaginary);
        brightest = LK_MAX(brightest, psf->cells[i]);
    }
    return find_strehl(self, psf, brightest);
}
