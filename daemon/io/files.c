#include "daemon/io/files.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/io/text.h"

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

bool lk_exists(const char *path)
{
    struct stat about;
    return lstat(path, &about) == 0;
}

int lk_open_input(const char *path, lk_error *error)
{
    struct stat about;
    const int fd = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC); /* or a pipe would make it wait */
    if (fd < 0 || fstat(fd, &about) != 0)
        lk_error_set_errno(error, "cannot read it");
    else if (!S_ISREG(about.st_mode) || about.st_size == 0)
        lk_error_set(error, S_ISREG(about.st_mode) ? "it is empty" : "it is not a regular file");
    else
        return fd;
    if (fd >= 0)
        close(fd);
    return -1;
}

bool lk_sync_folder(const char *path, lk_error *error)
{
    const int fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    /* Some network file systems have nothing to sync in a folder, and say so with EINVAL. */
    const bool ok = (fd >= 0 && (fsync(fd) == 0 || errno == EINVAL)) ||
                    lk_fail_errno(error, "cannot sync %s", path);
    if (fd >= 0)
        close(fd);
    return ok;
}

static bool is_folder(const char *path)
{
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool lk_make_folder(const char *path, lk_error *error)
{
    if (is_folder(path))
        return true;
    for (size_t length = 0; path[length];) {
        length += 1 + strcspn(path + length + 1, "/");
        const lk_path step = lk_path_of("%.*s", (int)length, path);
        if (is_folder(step.text))
            continue;
        if (mkdir(step.text, 0777) != 0 && (errno != EEXIST || !is_folder(step.text)))
            return lk_fail_errno(error, "cannot make the folder %s", step.text);
        if (!lk_sync_folder(lk_path_parent(step.text).text, error))
            return false;
    }
    return true;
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

bool lk_rename_new(const char *from, const char *to, lk_error *error)
{
    int result = renameat2(AT_FDCWD, from, AT_FDCWD, to, RENAME_NOREPLACE);
    /* NFS lacks that flag, but a link cannot replace anything either. */
    if (result != 0 && errno == EINVAL && (result = link(from, to)) == 0)
        result = unlink(from);
    return result == 0 || lk_fail_errno(error, "cannot rename %s to %s", from, to);
}

bool lk_part_end(int fd, bool ok, const char *path, lk_save_mode mode, lk_error *error)
{
    const lk_path part = lk_path_of("%s" LK_PART, path);
    ok = ok && (fsync(fd) == 0 || lk_fail_errno(error, "sync failed"));
    close(fd);
    if (!ok)
        lk_error_prefix(error, "cannot write %s", path);
    else if (mode == LK_SAVE_NEW)
        ok = lk_rename_new(part.text, path, error);
    else
        ok = rename(part.text, path) == 0 || lk_fail_errno(error, "cannot replace %s", path);
    if (!ok)
        unlink(part.text);
    return ok && lk_sync_folder(lk_path_parent(path).text, error);
}

int lk_part_begin(const char *path, lk_error *error)
{
    const lk_path part = lk_path_of("%s" LK_PART, path);
    /* A leftover link, as after a crash on NFS, must not cost the other file its bytes. */
    struct stat left;
    if (lstat(part.text, &left) == 0 && (S_ISLNK(left.st_mode) || left.st_nlink > 1) &&
        unlink(part.text) != 0) {
        lk_error_set_errno(error, "cannot remove %s", part.text);
        return -1;
    }
    const int fd = open(part.text, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (fd < 0)
        lk_error_set_errno(error, "cannot write %s", path);
    return fd;
}

bool lk_save(const char *path, const char *text, lk_save_mode mode, lk_error *error)
{
    const int fd =
        lk_make_folder(lk_path_parent(path).text, error) ? lk_part_begin(path, error) : -1;
    const size_t size = strlen(text);
    return fd >= 0 && lk_part_end(fd,
                                  lk_write_at(fd, text, size, 0, error) &&
                                      lk_write_at(fd, "\n", 1, size, error),
                                  path, mode, error);
}

bool lk_save_json(const char *path, const json_t *json, lk_error *error)
{
    char *text = lk_json_dump(json);
    const bool ok = text ? lk_save(path, text, LK_SAVE_NEW, error) : lk_fail_memory(error);
    free(text);
    return ok;
}

static bool copy(int from, const char *path, lk_error *error)
{
    const int to = lk_part_begin(path, error);
    if (to < 0)
        return false;
    ssize_t sent;
    do
        sent = sendfile(to, from, NULL, INT_MAX / 2);
    while (sent > 0);
    return lk_part_end(to, sent == 0 || lk_fail_errno(error, "copy failed"), path, LK_SAVE_NEW,
                       error);
}

bool lk_move(const char *from, const char *to, lk_error *error)
{
    if (lk_rename_new(from, to, error))
        return true;
    if (errno != EXDEV)
        return false;
    const int fd = open(from, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return lk_fail_errno(error, "cannot read %s", from);
    const bool copied = copy(fd, to, error);
    close(fd);
    return copied && (unlink(from) == 0 || lk_fail_errno(error, "cannot remove %s", from));
}

bool lk_load_json(const char *path, json_t **json, lk_error *error)
{
    *json = NULL;
    FILE *file = fopen(path, "re");
    if (!file)
        return errno == ENOENT || lk_fail_errno(error, "cannot read %s", path);
    *json = json_loadf(file, 0, NULL);
    const bool ok = *json || !ferror(file) || lk_fail_errno(error, "cannot read %s", path);
    fclose(file);
    return ok;
}
