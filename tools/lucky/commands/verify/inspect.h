/* Whether one manifest, frame or product is sound. No error repeats the file's name. */
#pragma once

#include <jansson.h>

#include "daemon/util/files.h"

/* The manifest that was read last, since a burst's products lie together. Zeroed, there is none. */
typedef struct lk_held_manifest {
    lk_path path;
    json_t *json; /* or NULL if it cannot be read */
} lk_held_manifest;

/* The manifest, if it can be read and has the members that the rest relies on; or NULL. */
json_t *lk_manifest_load(const char *path, lk_error *error);

/* Whether its counts are those of its frames, and each frame has a file or a reason for none. */
bool lk_manifest_check(const json_t *manifest, lk_error *error);

/* Whether the file at an absolute path is whole, and holds the pixels of that entry of `frames`. */
bool lk_frame_check(const char *path, const json_t *manifest, const json_t *entry, lk_error *error);

/* Likewise for all the entries that have a `plane`. */
bool lk_cube_check(const char *path, const json_t *manifest, lk_error *error);

/* Whether a file is in denoised/ or stacked/, beside the folder of manifests `shelf`. */
bool lk_is_product(const char *path, const char *shelf);

/* Whether such a file is whole, and was made from a good frame of the burst that its path names. */
bool lk_product_check(const char *path, const char *shelf, lk_held_manifest *held, lk_error *error);
