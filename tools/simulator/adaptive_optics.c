#include "tools/simulator/adaptive_optics.h"

/* Polynomials up to `DEGREE` span the first 15 Zernike modes, up to spherical aberration. */
enum { DEGREE = 4, MODES = (DEGREE + 1) * (DEGREE + 2) / 2 };

static double dot(const float *a, const float *b, int count)
{
    double sum = 0;
    for (int i = 0; i < count; i++)
        sum += a[i] * b[i];
    return sum;
}

void lk_adaptive_optics_correct(const lk_plane *modes, int count, double share, float *phase)
{
    for (int index = 0; index < count; index++) {
        const float *mode = lk_plane_row(modes, index);
        const float amount = (float)(share * dot(mode, phase, modes->cols));
        for (int i = 0; i < modes->cols; i++)
            phase[i] -= amount * mode[i];
    }
}

/* One step of Gram-Schmidt: y^y_power x^x_power, made orthonormal to the modes before `index`. */
static void make_mode(lk_plane *modes, int index, const lk_plane *aperture, int y_power,
                      int x_power)
{
    const double centre = (aperture->cols - 1) / 2.0;
    float *mode = lk_plane_row(modes, index);
    for (int y = 0, i = 0; y < aperture->rows; y++)
        for (int x = 0; x < aperture->cols; x++, i++)
            mode[i] = (float)(aperture->cells[i] * pow(y / centre - 1, y_power) *
                              pow(x / centre - 1, x_power));
    lk_adaptive_optics_correct(modes, index, 1, mode);
    const float length = (float)sqrt(dot(mode, mode, modes->cols));
    for (int i = 0; i < modes->cols; i++)
        mode[i] /= length;
}

bool lk_adaptive_optics_modes(lk_plane *modes, const lk_plane *aperture, lk_error *error)
{
    if (!lk_plane_open(modes, MODES, (int)lk_plane_count(aperture), error))
        return false;
    for (int degree = 0, index = 0; degree <= DEGREE; degree++)
        for (int y_power = 0; y_power <= degree; y_power++)
            make_mode(modes, index++, aperture, y_power, degree - y_power);
    return true;
}
