/*
 * Writes and checks the post-stages' files, which are called products. A product appears whole or
 * not at all, and never replaces a file. It is first written as STAGE.RANDOM.fits.part in the
 * channel's folder, so no other process or host uses its name, and what a crash left is found
 * without a search. The writer holds a lock on that partial file.
 *
 * Storing a burst never writes a product, so this is not part of daemon/archive. A new ranking does
 * delete products, which is why `lk_products_remove` is in archive/layout.h.
 *
 * Any thread of normal priority may call these functions.
 */
#pragma once

#include "daemon/archive/store.h"
#include "daemon/formats/fits/writer.h"
#include "daemon/util/worker.h"

/* Checks that the stage's folder can take a file of `bytes` and keep `min_free_bytes` free. */
bool lk_products_check(const lk_store *store, lk_stage stage, int64_t bytes, int64_t min_free_bytes,
                       lk_error *error);

/* Calls `lk_store_open`, and also opens the stage's folder. `lk_store_close` follows a success. */
bool lk_products_open(lk_store *store, lk_stage stage, lk_layout *layout, lk_error *error);

/* Removes the partial files that a crash left, but none that another process is writing. */
void lk_products_remove_partial(lk_store *store, lk_stage stage);

/*
 * Checks that the file at `path` was made from the manifest's good frames. `number` is its group if
 * it `combines_frames`, and otherwise its frame's index.
 */
bool lk_product_belongs(const char *path, const lk_manifest *manifest, bool combines_frames,
                        int number, lk_error *error);

/* The size of a product's pixels. */
int64_t lk_product_bytes(lk_shape shape);

typedef struct lk_product {
    lk_stage stage;
    lk_shape shape;
    const float *pixels;
    json_t *cards;
} lk_product;

/* A product that a thread of its own is writing. It must not be moved. */
typedef struct lk_product_write {
    const lk_open_folders *in;
    lk_path part;
    int fd;
    lk_fits_writer writer;
    const float *pixels;
    lk_worker *worker;
    atomic_bool is_done;  /* `lk_product_write_end` will not have to wait for the thread. */
    bool has_read_pixels; /* They are no longer borrowed, and the next two are valid. */
    bool ok;
    lk_error error;
} lk_product_write;

/*
 * Creates the partial file, and starts a thread of `kind` that writes and syncs it. After a
 * success, the pixels and `layout` are borrowed, and `lk_product_write_end` must follow.
 */
bool lk_product_write_begin(lk_product_write *self, const lk_product *product,
                            const lk_layout *layout, lk_worker_kind kind, lk_error *error);

/* Waits until the pixels may be changed. That is long before they are on the disk. */
void lk_product_write_release_pixels(lk_product_write *self);

/*
 * Waits for the thread, and moves the file to `path`. That name is durable once the caller has
 * synced its folder. A failure leaves no file, and `errno` is EEXIST if `path` was taken.
 */
bool lk_product_write_end(lk_product_write *self, const char *path, lk_error *error);
