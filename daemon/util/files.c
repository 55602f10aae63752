#include "daemon/util/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/util/text.h"

lk_path lk_path_of(const char *format, ...)
{
    lk_path path;
    va_list args;
    va_start(args, format);
    vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    return path;
}

lk_path lk_path_parent(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? lk_path_of("%.*s", LK_MAX((int)(slash - path), 1), path) : lk_path_of(".");
}

lk_path lk_path_ancestor(const char *path, int steps)
{
    lk_path above = lk_path_of("%s", path);
    for (char *slash; steps > 0 && (slash = strrchr(above.text, '/')); steps--)
        *slash = '\0';
    return above;
}

lk_path lk_path_via_proc(const lk_open_folders *in, const char *path)
{
    const lk_relative_path at = lk_relative_to(in, path);
    const lk_path folder = lk_path_of("/proc/self/fd/%d", at.fd); /* A chroot may have no /proc. */
    return lk_exists(folder.text) ? lk_path_of("%s/%s", folder.text, at.rest)
                                  : lk_path_of("%s", path);
}

bool lk_exists_in(const lk_open_folders *in, const char *path)
{
    const lk_relative_path at = lk_relative_to(in, path);
    struct stat info;
    return fstatat(at.fd, at.rest, &info, AT_SYMLINK_NOFOLLOW) == 0;
}

bool lk_exists(const char *path)
{
    return lk_exists_in(NULL, path);
}

int lk_open_input(const char *path, lk_error *error)
{
    struct stat info;
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0 || fstat(fd, &info) != 0)
        lk_error_set_errno(error, "cannot read it");
    else if (!S_ISREG(info.st_mode) || info.st_size == 0)
        lk_error_set(error, S_ISREG(info.st_mode) ? "it is empty" : "it is not a regular file");
    else
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

/* Returns FOLDER/., so that a folder which is itself open is not looked up by its name. */
static lk_path path_inside(const char *folder)
{
    return lk_path_of("%s/.", folder);
}

bool lk_sync_folder_in(const lk_open_folders *in, const char *path, lk_error *error)
{
    const int fd = lk_open_in(in, path_inside(path).text, O_RDONLY | O_DIRECTORY);
    /* Some network file systems have nothing to sync in a folder, and say so with EINVAL. */
    const bool ok = (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) ||
                    lk_fail_errno(error, "cannot sync %s", path);
    if (fd >= 0)
        close(fd);
    return ok;
}

static bool is_folder(const lk_open_folders *in, const char *path)
{
    struct stat info;
    return lk_stat_in(in, path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool lk_make_folder_in(const lk_open_folders *in, const char *path, lk_error *error)
{
    const lk_path whole = path_inside(path);
    if (is_folder(in, whole.text))
        return true;
    const lk_relative_path start = lk_relative_to(in, whole.text);
    const size_t skipped = start.rest - whole.text, end = strlen(path);
    for (size_t length = skipped; length < end;) {
        length += 1 + strcspn(path + length + 1, "/");
        const lk_path step = lk_path_of("%.*s", (int)length, path);
        if (is_folder(in, step.text))
            continue;
        if (mkdirat(start.fd, step.text + skipped, 0777) != 0 &&
            (errno != EEXIST || !is_folder(in, step.text)))
            return lk_fail_errno(error, "cannot make the folder %s", step.text);
        if (!lk_sync_folder_in(in, lk_path_parent(step.text).text, error))
            return false;
    }
    return true;
}

bool lk_make_folder(const char *path, lk_error *error)
{
    return lk_make_folder_in(NULL, path, error);
}

bool lk_write_at(int fd, const void *bytes, size_t size, size_t offset, lk_error *error)
{
    for (size_t done = 0; done < size;) {
        const ssize_t written =
            pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (written < 0 && errno != EINTR)
            return lk_fail_errno(error, "write failed");
        done += LK_MAX(written, 0);
    }
    return true;
}

bool lk_errno_is_unsupported(int cause)
{
    return cause == ENOSYS || cause == EOPNOTSUPP || cause == ENOLCK || cause == EINVAL ||
           cause == EPERM;
}

/* This stands in for RENAME_NOREPLACE, which NFS and many file systems under FUSE lack. */
static int rename_by_link(const lk_open_folders *in, const char *from, const char *to)
{
    const lk_relative_path source = lk_relative_to(in, from), target = lk_relative_to(in, to);
    if (linkat(source.fd, source.rest, target.fd, target.rest, 0) == 0)
        return lk_unlink_in(in, from);
    if (!lk_errno_is_unsupported(errno))
        return -1;
    /* exFAT has no hard links either, so all that is left is to check before renaming. */
    if (!lk_exists_in(in, to))
        return lk_rename_in(in, from, to);
    errno = EEXIST;
    return -1;
}

bool lk_rename_new_in(const lk_open_folders *in, const char *from, const char *to, lk_error *error)
{
    const lk_relative_path source = lk_relative_to(in, from), target = lk_relative_to(in, to);
    return renameat2(source.fd, source.rest, target.fd, target.rest, RENAME_NOREPLACE) == 0 ||
           (lk_errno_is_unsupported(errno) && rename_by_link(in, from, to) == 0) ||
           lk_fail_errno(error, "cannot rename %s to %s", from, to);
}

bool lk_part_end(const lk_open_folders *in, int fd, bool ok, const char *path, lk_save_mode mode,
                 lk_error *error)
{
    const lk_path part = lk_path_of("%s" LK_PART, path);
    ok = ok && (fsync(fd) == 0 || lk_fail_errno(error, "sync failed"));
    close(fd);
    if (!ok)
        lk_error_prefix(error, "cannot write %s", path);
    else if (mode == LK_SAVE_NEW)
        ok = lk_rename_new_in(in, part.text, path, error);
    else
        ok = lk_rename_in(in, part.text, path) == 0 ||
             lk_fail_errno(error, "cannot replace %s", path);
    if (!ok)
        lk_unlink_in(in, part.text);
    return ok && lk_sync_folder_in(in, lk_path_parent(path).text, error);
}

int lk_part_begin(const lk_open_folders *in, const char *path, lk_error *error)
{
    const lk_path part = lk_path_of("%s" LK_PART, path);
    const lk_relative_path at = lk_relative_to(in, part.text);
    /* A crash on NFS can leave the part as a link to another file, which must not be truncated. */
    struct stat leftover;
    if (fstatat(at.fd, at.rest, &leftover, AT_SYMLINK_NOFOLLOW) == 0 &&
        (S_ISLNK(leftover.st_mode) || leftover.st_nlink > 1) && lk_unlink_in(in, part.text) != 0) {
        lk_error_set_errno(error, "cannot remove %s", part.text);
        return -1;
    }
    const int fd = lk_open_in(in, part.text, O_WRONLY | O_CREAT | O_TRUNC);
    if (fd < 0)
        lk_error_set_errno(error, "cannot write %s", path);
    return fd;
}

bool lk_save_in(const lk_open_folders *in, const char *path, const char *text, lk_save_mode mode,
                lk_error *error)
{
    const int fd = lk_make_folder_in(in, lk_path_parent(path).text, error)
                       ? lk_part_begin(in, path, error)
                       : -1;
    const size_t size = strlen(text);
    return fd >= 0 && lk_part_end(in, fd,
                                  lk_write_at(fd, text, size, 0, error) &&
                                      lk_write_at(fd, "\n", 1, size, error),
                                  path, mode, error);
}

bool lk_save_json_in(const lk_open_folders *in, const char *path, const json_t *json,
                     lk_error *error)
{
    char *text = lk_json_dump(json);
    const bool ok = text ? lk_save_in(in, path, text, LK_SAVE_NEW, error) : lk_fail_memory(error);
    free(text);
    return ok;
}

static bool copy_file(const lk_open_folders *in, int from, const char *path, lk_error *error)
{
    const int to = lk_part_begin(in, path, error);
    if (to < 0)
        return false;
    ssize_t sent;
    do
        sent = sendfile(to, from, NULL, INT_MAX / 2);
    while (sent > 0);
    return lk_part_end(in, to, sent == 0 || lk_fail_errno(error, "copy failed"), path, LK_SAVE_NEW,
                       error);
}

bool lk_move_in(const lk_open_folders *in, const char *from, const char *to, lk_error *error)
{
    if (lk_rename_new_in(in, from, to, error))
        return true;
    if (errno != EXDEV)
        return false;
    const int fd = lk_open_in(in, from, O_RDONLY);
    if (fd < 0)
        return lk_fail_errno(error, "cannot read %s", from);
    const bool copied = copy_file(in, fd, to, error);
    close(fd);
    return copied &&
           (lk_unlink_in(in, from) == 0 || lk_fail_errno(error, "cannot remove %s", from));
}

bool lk_load_json_from(int fd, const char *path, json_t **json, lk_error *error)
{
    FILE *file = fd < 0 ? NULL : fdopen(fd, "r");
    if (file) /* Jansson reads byte by byte, and locking for each would take a third of the time. */
        __fsetlocking(file, FSETLOCKING_BYCALLER);
    *json = file ? json_loadf(file, 0, NULL) : NULL;
    const bool ok = (file ? *json || !ferror(file) : errno == ENOENT) ||
                    lk_fail_errno(error, "cannot read %s", path);
    if (file)
        fclose(file);
    else if (fd >= 0)
        close(fd);
    return ok;
}

bool lk_load_json_in(const lk_open_folders *in, const char *path, json_t **json, lk_error *error)
{
    return lk_load_json_from(lk_open_in(in, path, O_RDONLY), path, json, error);
}

bool lk_load_json(const char *path, json_t **json, lk_error *error)
{
    return lk_load_json_in(NULL, path, json, error);
}

int lk_lock_file_in(const lk_open_folders *in, const char *path, int flags, int operation)
{
    for (;;) {
        const int fd = lk_open_in(in, path, O_RDWR | flags);
        if (fd < 0)
            return -1;
        const bool locked = flock(fd, operation) == 0;
        const int cause = errno;
        if (locked && lk_is_same_file_in(in, path, fd))
            return fd;
        close(fd);
        errno = cause;
        /* Otherwise the last holder has removed the file, which NFS reports as ESTALE. */
        if (!locked && cause != ESTALE && cause != EINTR)
            return -1;
    }
}
