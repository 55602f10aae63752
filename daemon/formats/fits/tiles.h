/*
 * The tiles of a compressed FITS image: how a frame is cut into them, and how the CPU compresses
 * one, with Rice for integers and GZIP_2 for floats. Any thread may call these functions.
 */
#pragma once

#include "kernels/rice/rice.h"

bool lk_tiles_use_rice(lk_pixel_type type);

/* A tile is this many whole rows, but a frame's last may have fewer. */
int lk_tile_rows(lk_shape frame);
int lk_tile_count(lk_shape frame);
lk_view lk_tile_of(lk_view frame, int number);

/* More than any tile of such a frame takes once it is compressed, by either method. */
size_t lk_tile_max_bytes(lk_format frame);

/* The size of an `lk_coded_tile` that holds any tile of such a frame. */
size_t lk_tile_slot_bytes(lk_format frame);

/*
 * Compresses `tile` into a slot, whose `bytes` are 0 if memory is short. A tile of floats must have
 * no gaps between its rows, and needs `scratch` as large as the slot.
 */
void lk_tile_compress(lk_coded_tile *to, lk_view tile, void *scratch);

/* Compressed tiles in consecutive slots, which are borrowed. */
typedef struct lk_coded_tiles {
    const char *slots;
    size_t slot_bytes;
    int count;
} lk_coded_tiles;

static inline const lk_coded_tile *lk_coded_tile_at(lk_coded_tiles tiles, int number)
{
    return (const lk_coded_tile *)(tiles.slots + number * tiles.slot_bytes);
}
