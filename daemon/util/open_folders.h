/*
 * A set of folders that a job holds open while it works in them. A path below one of them is looked
 * up from its descriptor, so the job's files stay together if somebody renames or replaces the
 * folder, and it is never created again under its old name. Paths stay absolute, for messages and
 * manifests. Threads may share a set while none adds to it or closes it.
 */
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include "kernels/base/error.h"

/* This is enough for the folders that the settings can name, and a burst's own three. */
enum { LK_MAX_OPEN_FOLDERS = 10 };

/* All zeros is an empty set. */
typedef struct lk_open_folders {
    int count;
    struct lk_open_folder {
        int fd;
        char *path; /* its path at the time it was opened */
    } at[LK_MAX_OPEN_FOLDERS];
} lk_open_folders;

/* Opens the existing folder `path` and adds it, unless it is in the set already. */
bool lk_open_folders_add(lk_open_folders *self, const char *path, lk_error *error);
void lk_open_folders_close(lk_open_folders *self);

/* Fails if a folder is no longer at its path. */
bool lk_open_folders_check(const lk_open_folders *self, lk_error *error);

/* The `dirfd` and `pathname` arguments for `openat` and similar calls. */
typedef struct lk_relative_path {
    int fd;
    const char *rest; /* points into the caller's path */
} lk_relative_path;

/*
 * Makes `path` relative to the nearest open folder above it. If there is none, or `self` is NULL,
 * the result is `AT_FDCWD` and `path` itself.
 */
lk_relative_path lk_relative_to(const lk_open_folders *self, const char *path);

/* Returns whether `path` names the file or folder that is open as `fd`. */
bool lk_is_same_file_in(const lk_open_folders *in, const char *path, int fd);

/*
 * These work like the system calls that they are named after, but look `path` up through `in`,
 * which may be NULL. New files get mode 0666, and descriptors get `O_CLOEXEC`.
 */
int lk_open_in(const lk_open_folders *in, const char *path, int flags);
int lk_stat_in(const lk_open_folders *in, const char *path, struct stat *info);
int lk_unlink_in(const lk_open_folders *in, const char *path);
int lk_rmdir_in(const lk_open_folders *in, const char *path);
int lk_rename_in(const lk_open_folders *in, const char *from, const char *to);
DIR *lk_opendir_in(const lk_open_folders *in, const char *path);
