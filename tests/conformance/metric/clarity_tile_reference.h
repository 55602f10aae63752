/* A reference implementation of how `clarity` measures one tile, in plain float64. */
#pragma once

#include <complex.h>

#include "kernels/metric/clarity/records.h"

/* A tile's pixels, row after row. A missing one is not finite. */
typedef double reference_tile[LK_CLARITY_SIDE][LK_CLARITY_SIDE];

/*
 * Fills the measured part of `record`, and the layout's bins of `spectrum`. It overwrites `tile`.
 */
void reference_measure_tile(const lk_clarity_layout *layout, reference_tile tile,
                            lk_clarity_record *record, double complex *spectrum);

static inline double power_of(double complex value)
{
    return creal(value) * creal(value) + cimag(value) * cimag(value);
}
