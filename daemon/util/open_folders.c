#include "daemon/util/open_folders.h"

#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool lk_open_folders_add(lk_open_folders *self, const char *path, lk_error *error)
{
    for (int i = 0; i < self->count; i++)
        if (strcmp(self->at[i].path, path) == 0)
            return true;
    assert(self->count < LK_MAX_OPEN_FOLDERS);
    const int fd = lk_open_in(self, path, O_PATH | O_DIRECTORY);
    if (fd < 0)
        return lk_fail_errno(error, "cannot open the folder %s", path);
    char *copy = strdup(path);
    if (!copy) {
        close(fd);
        return lk_fail_memory(error);
    }
    self->at[self->count++] = (struct lk_open_folder){fd, copy};
    return true;
}

void lk_open_folders_close(lk_open_folders *self)
{
    for (int i = 0; i < self->count; i++) {
        close(self->at[i].fd);
        free(self->at[i].path);
    }
    self->count = 0;
}

bool lk_open_folders_check(const lk_open_folders *self, lk_error *error)
{
    for (int i = 0; i < self->count; i++)
        if (!lk_is_same_file_in(NULL, self->at[i].path, self->at[i].fd))
            return lk_fail(error, "the folder %s was moved or removed while in use",
                           self->at[i].path);
    return true;
}

lk_relative_path lk_relative_to(const lk_open_folders *self, const char *path)
{
    lk_relative_path nearest = {AT_FDCWD, path};
    for (int i = 0; self && i < self->count; i++) {
        const size_t length = strlen(self->at[i].path);
        if (strncmp(path, self->at[i].path, length) == 0 && path[length] == '/' &&
            path + length >= nearest.rest)
            nearest = (lk_relative_path){self->at[i].fd, path + length + 1};
    }
    return nearest;
}

bool lk_is_same_file_in(const lk_open_folders *in, const char *path, int fd)
{
    struct stat held, named;
    return fstat(fd, &held) == 0 && lk_stat_in(in, path, &named) == 0 &&
           held.st_dev == named.st_dev && held.st_ino == named.st_ino;
}

int lk_open_in(const lk_open_folders *in, const char *path, int flags)
{
    const lk_relative_path at = lk_relative_to(in, path);
    return openat(at.fd, at.rest, flags | O_CLOEXEC, 0666);
}

int lk_stat_in(const lk_open_folders *in, const char *path, struct stat *info)
{
    const lk_relative_path at = lk_relative_to(in, path);
    return fstatat(at.fd, at.rest, info, 0);
}

int lk_unlink_in(const lk_open_folders *in, const char *path)
{
    const lk_relative_path at = lk_relative_to(in, path);
    return unlinkat(at.fd, at.rest, 0);
}

int lk_rmdir_in(const lk_open_folders *in, const char *path)
{
    const lk_relative_path at = lk_relative_to(in, path);
    return unlinkat(at.fd, at.rest, AT_REMOVEDIR);
}

int lk_rename_in(const lk_open_folders *in, const char *from, const char *to)
{
    const lk_relative_path source = lk_relative_to(in, from), target = lk_relative_to(in, to);
    return renameat(source.fd, source.rest, target.fd, target.rest);
}

DIR *lk_opendir_in(const lk_open_folders *in, const char *path)
{
    const int fd = lk_open_in(in, path, O_RDONLY | O_DIRECTORY);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (fd >= 0 && !listing)
        close(fd);
    return listing;
}
