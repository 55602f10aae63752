#include "tools/lucky/input/cache.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/util/clock.h"
#include "daemon/util/digest.h"
#include "daemon/util/files.h"

/* How coarse a file system's clock may be: a kernel's tick, or FAT's two seconds. */
enum { FINE_MS = 20, COARSE_MS = 2000 };

enum { STEPS_BELOW_ROOT = 3 }; /* .luckyd/CHANNEL/memos */

/* Until the clock has moved on, the file could change again and keep its times. */
static bool wait_for_next_tick(struct timespec changed)
{
    const int64_t tick_ns = (changed.tv_nsec ? FINE_MS : COARSE_MS) * LK_NS_PER_MS;
    for (;;) {
        const double age_ns = (double)lk_clock_epoch_ns() -
                              ((double)changed.tv_sec * LK_NS_PER_S + (double)changed.tv_nsec);
        if (age_ns < 0 || age_ns > (double)tick_ns)
            return age_ns > 0;
        poll(NULL, 0, FINE_MS / 2);
    }
}

bool lk_stamp_file(const char *path, lk_digest *stamp)
{
    struct stat info;
    if (stat(path, &info) != 0 || !wait_for_next_tick(info.st_ctim))
        return false;
    /* A copy can keep mtime but not ctime. The device is left out, as it differs between hosts. */
    const int64_t fields[] = {(int64_t)info.st_ino, info.st_size,        info.st_mtim.tv_sec,
                              info.st_mtim.tv_nsec, info.st_ctim.tv_sec, info.st_ctim.tv_nsec};
    *stamp = lk_digest_of(fields, sizeof fields);
    return true;
}

/* Each version has its own cache, since another may read the same file differently. */
static lk_path path_of(const char *folder, lk_digest key)
{
    char text[LK_DIGEST_TEXT_SIZE];
    lk_digest_text(key, text);
    return lk_path_of("%s/" LK_VERSION "/%.2s/%s", folder, text, text + 2);
}

/* The file holds the bytes, and then their digest. */
void *lk_cache_load(const char *folder, lk_digest key, size_t *size)
{
    FILE *file = fopen(path_of(folder, key).text, "re");
    if (!file)
        return NULL;
    struct stat info;
    lk_digest digest;
    const bool has_bytes = fstat(fileno(file), &info) == 0 && info.st_size > (off_t)sizeof digest;
    *size = has_bytes ? info.st_size - sizeof digest : 0;
    void *bytes = has_bytes ? malloc(*size) : NULL;
    const bool whole = bytes && fread(bytes, *size, 1, file) == 1 &&
                       fread(&digest, sizeof digest, 1, file) == 1 &&
                       lk_digest_equal(digest, lk_digest_of(bytes, *size));
    fclose(file);
    if (whole)
        return bytes;
    free(bytes);
    return NULL;
}

void lk_cache_save(const char *folder, lk_digest key, const void *bytes, size_t size)
{
    const lk_path path = path_of(folder, key);
    const lk_digest digest = lk_digest_of(bytes, size);
    lk_error ignored;
    lk_open_folders root = {0}; /* so that a moved root is not made again */
    const bool has_folder =
        lk_open_folders_add(&root, lk_path_ancestor(folder, STEPS_BELOW_ROOT).text, &ignored) &&
        lk_make_folder_in(&root, lk_path_parent(path.text).text, &ignored);
    const int fd = has_folder ? lk_open_in(&root, path.text, O_WRONLY | O_CREAT | O_TRUNC) : -1;
    lk_open_folders_close(&root);
    if (fd < 0)
        return;
    if (lk_write_at(fd, bytes, size, 0, &ignored))
        lk_write_at(fd, &digest, sizeof digest, size, &ignored);
    close(fd);
}
