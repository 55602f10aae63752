/*
 * Writes the post-stages' files, whole or not at all and never over another. Each is written under
 * a name that no other process or host uses, STAGE.RANDOM.fits.part, in the channel's folder, so
 * what a crash left is found without a search. Its writer holds a lock on it.
 */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/formats/fits/writer.h"

/* The keyword for the digest of the frame that a product was made from, or moved to. */
#define LK_RAW_DIGEST "RAWHASH"
/* The keyword for that frame's index, in a stack. */
#define LK_STACK_REFERENCE "STKREF"

/* Whether the stage's folder can take a file of that size and still have `spare_bytes` free. */
bool lk_products_check(const lk_store *store, lk_stage stage, int64_t bytes, int64_t spare_bytes,
                       lk_error *error);

/* As lk_store_open, with the stage's folder open too. */
bool lk_products_open(lk_store *store, lk_stage stage, lk_layout *layout, lk_error *error);

/* Removes the parts that a crash left, but none that another process is writing. */
void lk_products_tidy(lk_store *store, lk_stage stage);

/* Whether the file was made from the manifest's good frames. `number` is lk_layout_product's. */
bool lk_product_belongs(const char *path, const json_t *manifest, bool is_stack, int number,
                        lk_error *error);

/* One product on its way to the disk. */
typedef struct lk_product_file {
    const lk_open_folders *in;
    lk_path part;
    lk_fits_writer writer;
} lk_product_file;

/* Makes the header. After a success the other two must follow, on any threads. */
bool lk_product_begin(lk_product_file *self, const lk_layout *layout, lk_stage stage,
                      lk_shape shape, json_t *cards, lk_error *error);
/* The slow step, which takes no lock of this process. */
bool lk_product_fill(lk_product_file *self, const float *pixels, lk_error *error);
/* Gives it its name if `filled`, and otherwise removes it. Leaves errno set. */
bool lk_product_end(lk_product_file *self, bool filled, const char *path, lk_error *error);
