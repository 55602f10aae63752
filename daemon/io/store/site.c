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

static lk_place place_of(const lk_path *folder)
{
    lk_place place = {*folder, *folder};
    while (!is_mount_point(place.mount_point.text))
        place.mount_point = lk_path_parent(place.mount_point.text);
    return place;
}

static bool add_folder(lk_site *self, const lk_path *folder, lk_error *error)
{
    if (!lk_make_folder(folder->text, error))
        return false;
    if (access(folder->text, W_OK) != 0)
        return lk_fail_errno(error, "cannot write to %s", folder->text);
    self->places[self->count++] = place_of(folder);
    return true;
}

/* An implied folder counts too if it is there, as it may be a mount or a link to one. */
static bool lies_apart(const lk_layout *layout, lk_folder folder)
{
    return layout->named[folder] || is_mount_point(layout->folders[folder].text);
}

/* One that cannot be made is no reason not to start. A stage that needs it raises the alarm. */
static lk_place place_products(const lk_site *self, const lk_layout *layout, lk_folder folder)
{
    if (!lies_apart(layout, folder))
        return self->places[0];
    lk_make_folder(layout->folders[folder].text, &(lk_error){0});
    return place_of(&layout->folders[folder]);
}

bool lk_site_init(lk_site *self, const lk_layout *layout, lk_error *error)
{
    self->count = 0;
    if (!add_folder(self, &layout->root, error))
        return false;
    for (lk_folder folder = 0; folder <= LK_MANIFESTS; folder++)
        if (lies_apart(layout, folder) && !add_folder(self, &layout->folders[folder], error))
            return false;
    self->denoised = place_products(self, layout, LK_DENOISED);
    self->stacked = place_products(self, layout, LK_STACKED);
    return true;
}

bool lk_place_check(const lk_place *self, lk_error *error)
{
    if (access(self->folder.text, F_OK) != 0)
        return lk_fail_errno(error, "the folder %s is gone", self->folder.text);
    return is_mount_point(self->mount_point.text) ||
           lk_fail(error, "the disk of %s is no longer mounted on %s", self->folder.text,
                   self->mount_point.text);
}

bool lk_site_check(const lk_site *self, lk_error *error)
{
    for (int i = 0; i < self->count; i++)
        if (!lk_place_check(&self->places[i], error))
            return false;
    return true;
}

const lk_place *lk_site_products(const lk_site *self, lk_folder folder)
{
    return folder == LK_STACKED ? &self->stacked : &self->denoised;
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
        if (!claim_folder(self, i, site->places[i].folder.text, error))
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
