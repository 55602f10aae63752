#include "kernels/post/seeing/speckle_model.h"

#include <math.h>

#include "kernels/base/common.h"
#include "kernels/post/seeing/speckle_tables.h"

/* The four neighbouring nodes of an axis, and their weights in the cubic through them. */
typedef struct stencil {
    int first;
    double weights[4];
} stencil;

/* `position` is in nodes. Beyond the axis, and for NaN, the nearest end stands in. */
static stencil stencil_at(double position, int nodes)
{
    position = fmin(fmax(position, 0), nodes - 1);
    const int first = LK_MIN(LK_MAX((int)position - 1, 0), nodes - 4);
    const double t = position - first;
    return (stencil){first,
                     {-(t - 1) * (t - 2) * (t - 3) / 6, t * (t - 2) * (t - 3) / 2,
                      -t * (t - 1) * (t - 3) / 2, t * (t - 1) * (t - 2) / 6}};
}

static double interpolate(const speckle_table table, double obstruction, double d_over_r0,
                          double frequency)
{
    const double seeing = log(d_over_r0 / FIRST_D_OVER_R0) / log(LAST_D_OVER_R0 / FIRST_D_OVER_R0);
    const stencil planes = stencil_at(obstruction / OBSTRUCTION_STEP, OBSTRUCTIONS);
    const stencil rows = stencil_at(seeing * (SEEINGS - 1), SEEINGS);
    const stencil cols = stencil_at(sqrt(frequency) * (FREQUENCIES - 1), FREQUENCIES);
    double sum = 0;
    for (int i = 0; i < 4; i++)
        for (int j = 0; j < 4; j++)
            for (int k = 0; k < 4; k++)
                sum += planes.weights[i] * rows.weights[j] * cols.weights[k] *
                       table[planes.first + i][rows.first + j][cols.first + k];
    return fmax(sum * TABLE_UNIT, 0);
}

/* The area that two disks with the radii `large` and `small` share at this distance. */
static double shared_area(double large, double small, double distance)
{
    if (small == 0 || distance >= large + small)
        return 0;
    if (distance <= large - small)
        return M_PI * small * small;
    const double to_chord = (distance * distance + large * large - small * small) / (2 * distance);
    const double half_chord = sqrt(fmax(large * large - to_chord * to_chord, 0));
    return large * large * atan2(half_chord, to_chord) +
           small * small * atan2(half_chord, distance - to_chord) - distance * half_chord;
}

double lk_telescope_transfer(double obstruction, double frequency)
{
    const double distance = 2 * frequency; /* in radii of the aperture */
    const double area = shared_area(1, 1, distance) - 2 * shared_area(1, obstruction, distance) +
                        shared_area(obstruction, obstruction, distance);
    return fmax(area, 0) / (M_PI * (1 - obstruction * obstruction));
}

double lk_speckle_gain(double obstruction, double d_over_r0, double frequency)
{
    return frequency < 1 ? exp(interpolate(log_gains, obstruction, d_over_r0, frequency)) : 0;
}

double lk_spectral_ratio_model(double obstruction, double d_over_r0, double frequency)
{
    return fmin(interpolate(spectral_ratios, obstruction, d_over_r0, frequency), 1);
}
