#include "daemon/io/store/site.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* By device and not by number, which may change when a disk is mounted again. */
static bool is_mount_point(const char *path)
{
    struct stat own, above;
    return strcmp(path, "/") == 0 ||
           (stat(path, &own) == 0 && stat(lk_path_parent(path).text, &above) == 0 &&
            own.st_dev != above.st_dev);
}

static bool add_folder(lk_site *self, const lk_path *folder, lk_error *error)
{
    if (!lk_make_folder(folder->text, error))
        return false;
    if (access(folder->text, W_OK) != 0)
        return lk_fail_errno(error, "cannot write to %s", folder->text);
    lk_path mount_point = *folder;
    while (!is_mount_point(mount_point.text))
        mount_point = lk_path_parent(mount_point.text);
    self->folders[self->count] = *folder;
    self->mount_points[self->count++] = mount_point;
    return true;
}

bool lk_site_init(lk_site *self, const lk_layout *layout, lk_error *error)
{
    self->count = 0;
    bool ok = add_folder(self, &layout->root, error);
    /* An implied folder counts too if it is there, as it may be a mount or a link to one. */
    for (lk_folder folder = 0; ok && folder <= LK_MANIFESTS; folder++)
        if (layout->named[folder] || is_mount_point(layout->folders[folder].text))
            ok = add_folder(self, &layout->folders[folder], error);
    return ok;
}

bool lk_site_check(const lk_site *self, lk_error *error)
{
    for (int i = 0; i < self->count; i++) {
        if (access(self->folders[i].text, F_OK) != 0)
            return lk_fail_errno(error, "the folder %s is gone", self->folders[i].text);
        if (!is_mount_point(self->mount_points[i].text))
            return lk_fail(error, "the disk of %s is no longer mounted on %s",
                           self->folders[i].text, self->mount_points[i].text);
    }
    return true;
}

static bool holds(int fd, const char *folder)
{
    struct stat held, named;
    return fstat(fd, &held) == 0 && stat(folder, &named) == 0 && held.st_dev == named.st_dev &&
           held.st_ino == named.st_ino;
}

/* A lock on the folder itself needs no room, and cannot be deleted as a stale file. */
static bool claim_folder(lk_claim *self, int i, const char *folder, lk_error *error)
{
    for (int j = 0; j < self->count; j++)
        if (holds(self->fds[j], folder))
            return true;
    const int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return lk_fail_errno(error, "cannot open %s", folder);
    /* A file system that has no locks is no reason not to run. */
    if (flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        close(fd);
        return lk_fail(error, "another luckyd is writing to %s", folder);
    }
    if (self->fds[i] >= 0)
        close(self->fds[i]);
    self->fds[i] = fd;
    return true;
}

bool lk_claim_take(lk_claim *self, const lk_site *site, lk_error *error)
{
    while (self->count < site->count)
        self->fds[self->count++] = -1;
    for (int i = 0; i < site->count; i++)
        if (!claim_folder(self, i, site->folders[i].text, error))
            return false;
    return true;
}

void lk_claim_drop(lk_claim *self)
{
    while (self->count > 0)
        if (self->fds[--self->count] >= 0)
            close(self->fds[self->count]);
}

bool lk_space_of(const char *folder, lk_space *space)
{
    struct stat about;
    struct statvfs disk;
    if (stat(folder, &about) != 0 || statvfs(folder, &disk) != 0)
        return false;
    const bool out_of_inodes = disk.f_files > 0 && disk.f_favail == 0;
    *space = (lk_space){
        .device = about.st_dev,
        .free_bytes = out_of_inodes ? 0 : (int64_t)(disk.f_bavail * disk.f_frsize),
        .total_bytes = (int64_t)(disk.f_blocks * disk.f_frsize),
        .read_only = disk.f_flag & ST_RDONLY,
    };
    return true;
}
