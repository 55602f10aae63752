/*
 * Files and folders, made so that they outlast a power cut and never replace another. A function
 * that takes `in` looks paths up from those open folders, or with NULL as they stand.
 */
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stddef.h>

#include "daemon/util/open_folders.h"

/* A file has this after its name until it is whole. */
#define LK_PART ".part"

/* A path by value. The settings' limits leave room for every path that is built from them. */
typedef struct lk_path {
    char text[PATH_MAX];
} lk_path;

lk_path lk_path_of(const char *format, ...) LK_PRINTF(1, 2);
lk_path lk_path_parent(const char *path);

/* An absolute path without its last steps. The top is "". */
lk_path lk_path_above(const char *path, int steps);

/* A name for the same file, while `in` stays open, for a library that takes only names. */
lk_path lk_path_through(const lk_open_folders *in, const char *path);

bool lk_exists(const char *path);
bool lk_exists_in(const lk_open_folders *in, const char *path);

/* Opens a regular file that is not empty, or gives -1. The error does not repeat the path. */
int lk_open_input(const char *path, lk_error *error);

/* Makes a folder and those above it, as needed. Leaves errno set. */
bool lk_make_folder(const char *path, lk_error *error);
bool lk_make_folder_in(const lk_open_folders *in, const char *path, lk_error *error);
bool lk_sync_folder_in(const lk_open_folders *in, const char *path, lk_error *error);

/* The error is only the cause: the caller knows the name. */
bool lk_write_at(int fd, const void *bytes, size_t size, size_t offset, lk_error *error);

/* Fails rather than replace a file. Leaves errno set. */
bool lk_rename_new_in(const lk_open_folders *in, const char *from, const char *to, lk_error *error);

typedef enum lk_save_mode { LK_SAVE_NEW, LK_SAVE_REPLACE } lk_save_mode;

/*
 * A file appears whole or not at all: it is written under the name of its part, which lk_part_begin
 * opens (or gives -1). lk_part_end closes that and, if `ok`, syncs and names it; otherwise removes
 * it. One writer at a time per path.
 */
int lk_part_begin(const char *path, lk_error *error);
bool lk_part_end(int fd, bool ok, const char *path, lk_save_mode mode, lk_error *error);

/* Writes a line of text as a file in that way, making its folder. */
bool lk_save_in(const lk_open_folders *in, const char *path, const char *text, lk_save_mode mode,
                lk_error *error);

/* Likewise JSON, as a new file. */
bool lk_save_json_in(const lk_open_folders *in, const char *path, const json_t *json,
                     lk_error *error);

/* Moves a file to a new name in a folder that exists, on any file system. */
bool lk_move_in(const lk_open_folders *in, const char *from, const char *to, lk_error *error);

/* Fails only if a file is there and cannot be read. No file, or one not in JSON, gives NULL. */
bool lk_load_json(const char *path, json_t **json, lk_error *error);
bool lk_load_json_in(const lk_open_folders *in, const char *path, json_t **json, lk_error *error);
/* The same from a descriptor, which it closes. With -1, errno must say why there is none. */
bool lk_load_json_from(int fd, const char *path, json_t **json, lk_error *error);

/*
 * Opens a file for writing and takes flock's `operation` on it, or gives -1 and leaves errno set.
 * `flags` is O_CREAT or 0. Whoever holds the lock may remove the file. Only a lock on a file holds
 * between the hosts of a network file system: one on a folder does not.
 */
int lk_lock_file_in(const lk_open_folders *in, const char *path, int flags, int operation);

/* Whether an errno says that the file system lacks a feature, such as locks or hard links. */
bool lk_is_unsupported(int cause);
