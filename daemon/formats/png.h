/* Encodes small images as PNG, for previews. Any thread may call it. */
#pragma once

#include "kernels/base/image.h"

/*
 * Encodes 8-bit grey `pixels`, whose first row is the top one. Returns `*size` bytes that the
 * caller frees, or NULL if out of memory.
 */
uint8_t *lk_png_encode_grey(const uint8_t *pixels, lk_shape shape, size_t *size);
