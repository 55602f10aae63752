#include "daemon/formats/png.h"

#include <png.h>
#include <stdlib.h>

uint8_t *lk_png_encode_grey(const uint8_t *pixels, lk_shape shape, size_t *size)
{
    png_image image = {.version = PNG_IMAGE_VERSION,
                       .width = shape.cols,
                       .height = shape.rows,
                       .format = PNG_FORMAT_GRAY};
    *size = PNG_IMAGE_PNG_SIZE_MAX(image);
    uint8_t *png = malloc(*size);
    if (png && png_image_write_to_memory(&image, png, size, false, pixels, 0, NULL))
        return png;
    free(png);
    return NULL;
}
