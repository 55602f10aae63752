#include "daemon/archive/volumes.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* Mount points are compared and not device numbers, which may change when a disk is remounted. */
static bool is_mount_point(const char *path)
{
    struct stat own, parent;
    return strcmp(path, "/") == 0 ||
           (stat(path, &own) == 0 && stat(lk_path_parent(path).text, &parent) == 0 &&
            own.st_dev != parent.st_dev);
}

static lk_volume volume_of(const lk_path *folder)
{
    lk_volume volume = {*folder, *folder};
    while (!is_mount_point(volume.mount_point.text))
        volume.mount_point = lk_path_parent(volume.mount_point.text);
    return volume;
}

/*
 * Fails if the file system cannot rename files, or lacks the locks that are needed. Other failures,
 * such as a full disk, are ignored: an operator can repair them while a burst waits in memory.
 */
static bool check_file_system(const char *folder, bool needs_locks, lk_error *error)
{
    const lk_path probe = lk_path_of("%s/" LK_RECORDS_NAME "/.probe-%08x", folder, arc4random());
    const lk_path renamed = lk_path_of("%s-renamed", probe.text);
    if (!lk_make_folder(lk_path_parent(probe.text).text, error))
        return true;
    const int fd = lk_open_in(NULL, probe.text, O_RDWR | O_CREAT | O_EXCL);
    if (fd < 0)
        return true;
    bool ok = !needs_locks || flock(fd, LOCK_EX | LOCK_NB) == 0 ||
              !lk_errno_is_unsupported(errno) ||
              lk_fail_errno(error,
                            "the file system of %s has no file locks, which a root needs; mount "
                            "it with locks, or put the root elsewhere and name output.good and "
                            "output.bad: flock failed",
                            folder);
    close(fd);
    ok = ok && (lk_rename_new_in(NULL, probe.text, renamed.text, error) ||
                !lk_errno_is_unsupported(errno) ||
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
    const bool is_root = self->count == 0; /* The root holds the journal, which needs locks. */
    self->storage[self->count++] = volume_of(folder);
    return check_file_system(folder->text, is_root, error);
}

/* A default folder is also a volume of its own if it is a mount point, or a link to one. */
static bool is_own_volume(const lk_layout *layout, lk_folder folder)
{
    return layout->named[folder] || is_mount_point(layout->folders[folder].text);
}

/* The daemon starts even if the folder cannot be made. A stage that needs it raises an alarm. */
static lk_volume products_volume(const lk_volumes *self, const lk_layout *layout, lk_folder folder)
{
    if (!is_own_volume(layout, folder))
        return self->storage[0];
    lk_make_folder(layout->folders[folder].text, &(lk_error){0});
    return volume_of(&layout->folders[folder]);
}

bool lk_volumes_init(lk_volumes *self, const lk_layout *layout, lk_error *error)
{
    self->count = 0;
    if (!add_folder(self, &layout->root, error))
        return false;
    for (lk_folder folder = 0; folder <= LK_MANIFESTS; folder++)
        if (is_own_volume(layout, folder) && !add_folder(self, &layout->folders[folder], error))
            return false;
    for (int i = 0; i < LK_PRODUCT_FOLDERS; i++)
        self->products[i] = products_volume(self, layout, LK_DENOISED + i);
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

/* The check comes second, so the open folder cannot be a mount point whose disk has just gone. */
bool lk_volume_open(const lk_volume *self, lk_open_folders *opened, lk_error *error)
{
    const bool is_open = lk_open_folders_add(opened, self->folder.text, error);
    return lk_volume_check(self, error) && is_open;
}

bool lk_volumes_check(const lk_volumes *self, lk_error *error)
{
    for (int i = 0; i < self->count; i++)
        if (!lk_volume_check(&self->storage[i], error))
            return false;
    return true;
}

const lk_volume *lk_volumes_products(const lk_volumes *self, lk_stage stage)
{
    return &self->products[lk_stage_folder(stage) - LK_DENOISED];
}

static bool is_held(const int *fds, int count, const lk_open_folders *opened, const char *path)
{
    for (int i = 0; i < count; i++)
        if (lk_is_same_file_in(opened, path, fds[i]))
            return true;
    return false;
}

static void replace_fd(int *held, int fd)
{
    if (*held >= 0)
        close(*held);
    *held = fd;
}

/*
 * Locks the folder itself, which needs no disk space and cannot be deleted as a stale lock file.
 * Returns false only if another process holds the lock.
 */
static bool lock_on_this_host(lk_archive_lock *self, const lk_open_folders *opened, int i)
{
    const lk_path folder = lk_path_of("%s/.", opened->at[i].path);
    if (is_held(self->folder_fds, self->count, opened, folder.text))
        return true;
    const int fd = lk_open_in(opened, folder.text, O_RDONLY | O_DIRECTORY);
    const bool refused = fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    replace_fd(&self->folder_fds[i], fd);
    if (refused)
        replace_fd(&self->folder_fds[i], -1);
    return !refused;
}

/*
 * Locks a file, which also works over a network. If the file cannot be made, as on a full disk, the
 * next renewal tries again. Returns false only if another process holds the lock.
 */
static bool lock_on_all_hosts(lk_archive_lock *self, const lk_open_folders *opened, int i)
{
    const lk_path file = lk_path_of("%s/" LK_RECORDS_NAME "/.lock", opened->at[i].path);
    if (is_held(self->file_fds, self->count, opened, file.text) ||
        !lk_make_folder_in(opened, lk_path_parent(file.text).text, &(lk_error){0}))
        return true;
    const int fd = lk_lock_file_in(opened, file.text, O_CREAT, LOCK_EX | LOCK_NB);
    const bool refused = fd < 0 && errno == EWOULDBLOCK;
    replace_fd(&self->file_fds[i], fd);
    return !refused;
}

bool lk_archive_lock_acquire(lk_archive_lock *self, const lk_open_folders *opened, lk_error *error)
{
    for (; self->count < opened->count; self->count++)
        self->folder_fds[self->count] = self->file_fds[self->count] = -1;
    for (int i = 0; i < opened->count; i++)
        if (!lock_on_this_host(self, opened, i) || !lock_on_all_hosts(self, opened, i))
            return lk_fail(error, "another luckyd is writing to %s", opened->at[i].path);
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

bool lk_disk_space_of(const char *folder, lk_disk_space *space)
{
    struct stat info;
    struct statvfs disk;
    if (stat(folder, &info) != 0 || statvfs(folder, &disk) != 0)
        return false;
    const bool out_of_inodes = disk.f_files > 0 && disk.f_favail == 0;
    *space = (lk_disk_space){
        .device = info.st_dev,
        .free_bytes = out_of_inodes ? 0 : (int64_t)(disk.f_bavail * disk.f_frsize),
        .total_bytes = (int64_t)(disk.f_blocks * disk.f_frsize),
        .read_only = disk.f_flag & ST_RDONLY,
    };
    return true;
}
