/*
 * Creates files and folders so that they survive a power cut and do not replace others by accident.
 * A function that takes `in` looks paths up from those open folders, or in the ordinary way if `in`
 * is NULL. Any thread may call these functions.
 */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stddef.h>

#include "daemon/util/open_folders.h"

/* This suffix is on a file's name until the file is complete. */
#define LK_PART ".part"

/* A path that is passed by value. The settings' limits ensure that any path made of them fits. */
typedef struct lk_path {
    char text[PATH_MAX];
} lk_path;

/* Formats a path as `printf` does. */
lk_path lk_path_of(const char *format, ...) LK_PRINTF(1, 2);
lk_path lk_path_parent(const char *path);

/* Returns the absolute `path` without its last `steps` components. The root directory is "". */
lk_path lk_path_ancestor(const char *path, int steps);

/*
 * Returns a path under /proc/self/fd that reaches `path` from its open folder, for a library that
 * takes only names. It is valid while `in` stays open. Without /proc it returns `path`.
 */
lk_path lk_path_via_proc(const lk_open_folders *in, const char *path);

/* A symbolic link exists even if its target does not. */
bool lk_exists(const char *path);
bool lk_exists_in(const lk_open_folders *in, const char *path);

/* Opens a regular, non-empty file for reading, or returns -1. The error does not name the file. */
int lk_open_input(const char *path, lk_error *error);

/* Makes a folder and its missing parents, and syncs them. On failure `errno` is set too. */
bool lk_make_folder(const char *path, lk_error *error);
bool lk_make_folder_in(const lk_open_folders *in, const char *path, lk_error *error);

bool lk_sync_folder_in(const lk_open_folders *in, const char *path, lk_error *error);

/* Writes all `size` bytes at `offset`. The error does not name the file. */
bool lk_write_at(int fd, const void *bytes, size_t size, size_t offset, lk_error *error);

/* Renames a file, but fails if `to` exists. On failure `errno` is set too. */
bool lk_rename_new_in(const lk_open_folders *in, const char *from, const char *to, lk_error *error);

/* `LK_SAVE_NEW` fails if the file exists. */
typedef enum lk_save_mode { LK_SAVE_NEW, LK_SAVE_REPLACE } lk_save_mode;

/*
 * These two functions write a file atomically. `lk_part_begin` creates `path` with the suffix
 * `LK_PART`, and returns its descriptor or -1. `lk_part_end` closes it. If `ok` it syncs the file
 * and renames it to `path`, and otherwise it removes the file. A path may have only one writer at a
 * time.
 */
int lk_part_begin(const lk_open_folders *in, const char *path, lk_error *error);
bool lk_part_end(const lk_open_folders *in, int fd, bool ok, const char *path, lk_save_mode mode,
                 lk_error *error);

/* Atomically writes `text` and a newline as the file `path`, and makes its folder if needed. */
bool lk_save_in(const lk_open_folders *in, const char *path, const char *text, lk_save_mode mode,
                lk_error *error);

/* Works like `lk_save_in` with `LK_SAVE_NEW`, for `json` printed on one line. */
bool lk_save_json_in(const lk_open_folders *in, const char *path, const json_t *json,
                     lk_error *error);

/*
 * Moves a file, by copying if `to` is on another file system. The folder of `to` must exist, and
 * `to` itself must not.
 */
bool lk_move_in(const lk_open_folders *in, const char *from, const char *to, lk_error *error);

/*
 * Sets `*json` to a new reference, or to NULL if the file is absent or is not JSON. It fails only
 * if the file exists and cannot be read.
 */
bool lk_load_json(const char *path, json_t **json, lk_error *error);
bool lk_load_json_in(const lk_open_folders *in, const char *path, json_t **json, lk_error *error);
/* Works like `lk_load_json` on `fd`, which it closes. If `fd` is -1, `errno` must say why. */
bool lk_load_json_from(int fd, const char *path, json_t **json, lk_error *error);

/*
 * Opens a file for writing, applies `flock` with `operation`, and returns the descriptor. On
 * failure it returns -1 and sets `errno`. `flags` is `O_CREAT` or 0. The holder of the lock may
 * remove the file. Lock files and not folders, because a network file system shares only locks on
 * files between hosts.
 */
int lk_lock_file_in(const lk_open_folders *in, const char *path, int flags, int operation);

/*
 * Returns whether `cause`, a value of `errno`, means that the file system lacks a feature such as
 * locks or hard links.
 */
bool lk_errno_is_unsupported(int cause);
