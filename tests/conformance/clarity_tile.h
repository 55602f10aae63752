/* The plain reference for clarity's measuring of one tile. */
#pragma once

#include <complex.h>

#include "kernels/metric/clarity/records.h"

/* Its pixels, row after row; not finite where they are missing. */
typedef double reference_tile[LK_CLARITY_SIDE][LK_CLARITY_SIDE];

/* Spoils the tile. Fills the measured part of the record, and the layout's bins of `spectrum`. */
void reference_measure_tile(const lk_clarity_layout *layout, reference_tile tile,
                            lk_clarity_record *record, double complex *spectrum);

static inline double power_of(double complex value)
{
    return creal(value) * creal(value) + cimag(value) * cimag(value);
}
