#include "daemon/archive/retention_scan.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "daemon/util/text.h"

static int older_first(const void *left, const void *right)
{
    const lk_bad_folder *a = left, *b = right;
    if (a->stored_ns != b->stored_ns)
        return a->stored_ns < b->stored_ns ? -1 : 1;
    const int by_day = strcmp(a->address.day, b->address.day);
    return by_day ? by_day : strcmp(a->address.name, b->address.name);
}

static void keep_oldest(lk_retention_scan *self)
{
    qsort(self->batch, self->count, sizeof self->batch[0], older_first);
    self->is_last_batch &= self->count <= LK_RETENTION_BATCH;
    self->count = LK_MIN(self->count, LK_RETENTION_BATCH);
}

/* Accepts only a burst's folder. A link is skipped, since it may lead to good frames. */
static bool read_folder_info(lk_bad_folder *folder, DIR *day, const char *name)
{
    struct stat info;
    if (name[0] == '.' || fstatat(dirfd(day), name, &info, AT_SYMLINK_NOFOLLOW) != 0 ||
        !S_ISDIR(info.st_mode))
        return false;
    const char *tilde = strrchr(name, '~');
    folder->cause = tilde ? lk_name_find(lk_deletion_cause_names, tilde + 1) : -1;
    folder->stored_ns =
        folder->cause >= 0 ? 0 : info.st_mtim.tv_sec * LK_NS_PER_S + info.st_mtim.tv_nsec;
    const int length = (int)(folder->cause >= 0 ? (size_t)(tilde - name) : strlen(name));
    return snprintf(folder->address.name, LK_NAME_SIZE, "%.*s", length, name) < LK_NAME_SIZE;
}

static void scan_day(lk_retention_scan *self, const char *channel_folder, const char *day,
                     const lk_bad_folder *after)
{
    lk_bad_folder folder;
    DIR *listing = opendir(lk_path_of("%s/%s", channel_folder, day).text);
    if (!listing)
        return;
    snprintf(folder.address.day, sizeof folder.address.day, "%s", day);
    for (const struct dirent *item; (item = readdir(listing));) {
        if (!read_folder_info(&folder, listing, item->d_name) || older_first(&folder, after) <= 0)
            continue;
        self->batch[self->count++] = folder;
        if (self->count == LK_LENGTH(self->batch))
            keep_oldest(self);
    }
    closedir(listing);
}

/* A day's name says when its frames were taken, not when they were stored, so all are read. */
static void scan(lk_retention_scan *self, const lk_layout *layout)
{
    const lk_bad_folder after =
        self->count ? self->batch[self->count - 1] : (lk_bad_folder){.stored_ns = INT64_MIN};
    const lk_path channel_folder = lk_layout_channel(layout, LK_BAD_FOLDER);
    self->count = self->next = 0;
    self->is_last_batch = true;
    DIR *listing = opendir(channel_folder.text);
    if (!listing)
        return;
    for (const struct dirent *item; (item = readdir(listing));)
        if (strlen(item->d_name) == LK_DAY_SIZE - 1)
            scan_day(self, channel_folder.text, item->d_name, &after);
    closedir(listing);
    keep_oldest(self);
}

const lk_bad_folder *lk_retention_scan_peek(lk_retention_scan *self, const lk_layout *layout)
{
    if (self->next == self->count && !self->is_last_batch)
        scan(self, layout);
    return self->next < self->count ? &self->batch[self->next] : NULL;
}

void lk_retention_scan_advance(lk_retention_scan *self)
{
    self->next++;
}

void lk_retention_scan_rewind(lk_retention_scan *self)
{
    self->count = self->next = 0;
    self->is_last_batch = false;
}
