/* The CPU's Rice coder (rice.h). Any thread may call it. */
#pragma once

#include "kernels/cpu/simd.h"
#include "kernels/rice/rice.h"

/* Codes a tile of integers into a slot of lk_rice_slot_bytes. Every `simd` gives the same bytes. */
void lk_rice_encode(lk_coded_tile *to, lk_view tile, lk_simd simd);
