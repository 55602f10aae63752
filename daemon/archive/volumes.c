#include "daemon/archive/volumes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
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

static lk_volume place_of(const lk_path *folder)
{
    lk_volume place = {*folder, *folder};
    while (!is_mount_point(place.mount_point.text))
        place.mount_point = lk_path_parent(place.mount_point.text);
    return place;
}

/* Other failures, such as a full disk, pass: they can be mended while a burst is held. */
static bool check_file_system(const char *folder, bool needs_locks, lk_error *error)
{
    const lk_path probe = lk_path_of("%s/" LK_RECORDS_NAME "/.probe-%08x", folder, arc4random());
    const lk_path renamed = lk_path_of("%s-renamed", probe.text);
    if (!lk_make_folder(lk_path_parent(probe.text).text, error))
        return true;
    const int fd = lk_open_in(NULL, probe.text, O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0)
        return true;
    bool ok = !needs_locks || flock(fd, LOCK_EX | LOCK_NB) == 0 || !lk_is_unsupported(errno) ||
              lk_fail_errno(error,
                            "the file system of %s has no file locks, which a root needs; mount "
                            "it with locks, or put the root elsewhere and name output.good and "
                            "output.bad: flock failed",
                            folder);
    close(fd);
    ok = ok &&
         (lk_rename_new_in(NULL, probe.text, renamed.text, error) || !lk_is_unsupported(errno) ||
          lk_fail_errno(error, "the file system of %s cannot rename files", folder));
    unlink(probe.text);
    unlink(renamed.text);
    return ok;
}

static bool add_folder(lk_volumes *self, const lk_path *folder, lk_error *error)
{
    if (!lk_make_folder(folder->text, error))
        return false;
    if (access(folder->text, W_OK) != 0)
        return lk_fail_errno(error, "cannot write to %s", folder->text);
    const bool is_root = self->count == 0; /* which holds the journal */
    self->places[self->count++] = place_of(folder);
    return check_file_system(folder->text, is_root, error);
}

/* An implied folder counts too if it is there, as it may be a mount or a link to one. */
static bool lies_apart(const lk_layout *layout, lk_folder folder)
{
    return layout->named[folder] || is_mount_point(layout->folders[folder].text);
}

/* One that cannot be made is no reason not to start. A stage that needs it raises the alarm. */
static lk_volume place_products(const lk_volumes *self, const lk_layout *layout, lk_folder folder)
{
    if (!lies_apart(layout, folder))
        return self->places[0];
    lk_make_folder(layout->folders[folder].text, &(lk_error){0});
    return place_of(&layout->folders[folder]);
}

bool lk_volumes_init(lk_volumes *self, const lk_layout *layout, lk_error *error)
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

bool lk_volume_check(const lk_volume *self, lk_error *error)
{
    if (access(self->folder.text, F_OK) != 0)
        return lk_fail_errno(error, "the folder %s is gone", self->folder.text);
    return is_mount_point(self->mount_point.text) ||
           lk_fail(error, "the disk of %s is no longer mounted on %s", self->folder.text,
                   self->mount_point.text);
}

/* Opened first, so that it cannot be the bare mount point that a disk has just left. */
bool lk_volume_open(const lk_volume *self, lk_open_folders *opened, lk_error *error)
{
    const bool is_open = lk_open_folders_add(opened, self->folder.text, error);
    return lk_volume_check(self, error) && is_open;
}

bool lk_volumes_check(const lk_volumes *self, lk_error *error)
{
    for (int i = 0; i < self->count; i++)
        if (!lk_volume_check(&self->places[i], error))
            return false;
    return true;
}

const lk_volume *lk_volumes_products(const lk_volumes *self, lk_folder folder)
{
    return folder == LK_STACKED ? &self->stacked : &self->denoised;
}

static bool is_held(const int *fds, int count, const lk_open_folders *site, const char *path)
{
    for (int i = 0; i < count; i++)
        if (lk_leads_to(site, path, fds[i]))
            return true;
    return false;
}

static void replace_fd(int *held, int fd)
{
    if (*held >= 0)
        close(*held);
    *held = fd;
}

/* A lock on the folder needs no room, and cannot be deleted as a stale file. False if refused. */
static bool lock_on_this_host(lk_archive_lock *self, const lk_open_folders *site, int i)
{
    const lk_path folder = lk_path_of("%s/.", site->at[i].path);
    if (is_held(self->folder_fds, self->count, site, folder.text))
        return true;
    const int fd = lk_open_in(site, folder.text, O_RDONLY | O_DIRECTORY);
    const bool refused = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    replace_fd(&self->folder_fds[i], fd);
    if (refused)
        replace_fd(&self->folder_fds[i], -1);
    return !refused;
}

/* If its file cannot be made, as on a full disk, the next renewal tries again. False if refused. */
static bool lock_on_all_hosts(lk_archive_lock *self, const lk_open_folders *site, int i)
{
    const lk_path file = lk_path_of("%s/" LK_RECORDS_NAME "/.lock", site->at[i].path);
    if (is_held(self->file_fds, self->count, site, file.text) ||
        !lk_make_folder_in(site, lk_path_parent(file.text).text, &(lk_error){0}))
        return true;
    const int fd = lk_lock_file_in(site, file.text, O_CREAT, LOCK_EX | LOCK_NB);
    const bool refused = fd < 0 && errno == EWOULDBLOCK;
    replace_fd(&self->file_fds[i], fd);
    return !refused;
}

bool lk_archive_lock_acquire(lk_archive_lock *self, const lk_open_folders *site, lk_error *error)
{
    for (; self->count < site->count; self->count++)
        self->folder_fds[self->count] = self->file_fds[self->count] = -1;
    for (int i = 0; i < site->count; i++)
        if (!lock_on_this_host(self, site, i) || !lock_on_all_hosts(self, site, i))
            return lk_fail(error, "another luckyd is writing to %s", site->at[i].path);
    return true;
}

void lk_archive_lock_release(lk_archive_lock *self)
{
    for (int i = 0; i < self->count; i++) {
        replace_fd(&self->folder_fds[i], -1);
        replace_fd(&self->file_fds[i], -1);
    }
    self->count = 0;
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
