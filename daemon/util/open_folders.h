/*
 * Folders that are held open while a job works in them. A path below one of them is looked up from
 * the open folder, so the job's files stay together if somebody renames or replaces that folder,
 * and it is never made again under its old name. Paths stay absolute, for messages and manifests.
 */
#pragma once

#include <dirent.h>
#include <sys/stat.h>

#include "kernels/base/error.h"

/* Those that the settings can name, and a burst's own three. */
enum { LK_MOST_OPEN_FOLDERS = 10 };

/* Zeroed, it holds none. */
typedef struct lk_open_folders {
    int count;
    struct lk_open_folder {
        int fd;
        char *path; /* where it was when it was opened */
    } at[LK_MOST_OPEN_FOLDERS];
} lk_open_folders;

/* Does nothing if that path is open already. */
bool lk_open_folders_add(lk_open_folders *self, const char *path, lk_error *error);
void lk_open_folders_close(lk_open_folders *self);

/* Fails if a folder is no longer at its path. */
bool lk_open_folders_check(const lk_open_folders *self, lk_error *error);

/* The first two arguments of openat and its kin. */
typedef struct lk_relative_path {
    int fd;
    const char *rest; /* points into the whole path */
} lk_relative_path;

/* From the nearest open folder above the path. With none, or NULL, it is the path as it stands. */
lk_relative_path lk_relative_to(const lk_open_folders *self, const char *path);

/* Whether a path leads to the file or folder that is open as `fd`. */
bool lk_leads_to(const lk_open_folders *in, const char *path, int fd);

/* The system calls of these names. New files get mode 0666, and descriptors O_CLOEXEC. */
int lk_open_in(const lk_open_folders *in, const char *path, int flags);
int lk_stat_in(const lk_open_folders *in, const char *path, struct stat *about);
int lk_unlink_in(const lk_open_folders *in, const char *path);
int lk_rmdir_in(const lk_open_folders *in, const char *path);
int lk_rename_in(const lk_open_folders *in, const char *from, const char *to);
DIR *lk_opendir_in(const lk_open_folders *in, const char *path);
