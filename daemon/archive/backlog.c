#include "daemon/archive/backlog.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

static lk_path stage_folder(const lk_backlog *self, lk_stage stage)
{
    return lk_path_of("%s/%s", self->folder.text, lk_stage_names[stage]);
}

static lk_path entry_path(const lk_backlog *self, lk_stage stage, const lk_backlog_entry *entry)
{
    return lk_path_of("%s/%" PRId64 ".%s.%s", stage_folder(self, stage).text, entry->number,
                      entry->address.day, entry->address.name);
}

static bool parse_file_name(const char *name, lk_backlog_entry *entry)
{
    enum { DAY_LENGTH = LK_DAY_SIZE - 1, MAX_DIGITS = 18 };
    char *rest;
    entry->number = strtoll(name, &rest, 10);
    if (name[0] < '1' || name[0] > '9' || rest - name > MAX_DIGITS || *rest++ != '.' ||
        strspn(rest, "0123456789") != DAY_LENGTH || rest[DAY_LENGTH] != '.')
        return false;
    snprintf(entry->address.day, LK_DAY_SIZE, "%.*s", DAY_LENGTH, rest);
    return snprintf(entry->address.name, LK_NAME_SIZE, "%s", rest + DAY_LENGTH + 1) < LK_NAME_SIZE;
}

/* Inserts `entry` into the sorted batch. If the batch is full, its last entry is dropped. */
static void insert_sorted(lk_backlog_cursor *cursor, const lk_backlog_entry *entry)
{
    int position = cursor->count;
    for (; position > 0 && cursor->batch[position - 1].number > entry->number; position--)
        if (position < LK_BACKLOG_BATCH)
            cursor->batch[position] = cursor->batch[position - 1];
    if (position < LK_BACKLOG_BATCH)
        cursor->batch[position] = *entry;
    cursor->count = LK_MIN(cursor->count + 1, LK_BACKLOG_BATCH);
}

typedef struct scan_totals {
    int64_t count, highest;
} scan_totals;

/* Counts the entries after the cursor and up to `last`, and fills its batch with the earliest. */
static bool scan(const lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                 lk_backlog_cursor *cursor, int64_t last, scan_totals *found, lk_error *error)
{
    const lk_path folder = stage_folder(self, stage);
    *found = (scan_totals){0};
    cursor->count = cursor->next = 0;
    DIR *listing = lk_opendir_in(in, folder.text);
    if (!listing)
        return errno == ENOENT || lk_fail_errno(error, "cannot read %s", folder.text);

    lk_backlog_entry entry;
    for (const struct dirent *item; errno = 0, (item = readdir(listing));) {
        if (!parse_file_name(item->d_name, &entry) || entry.number <= cursor->passed ||
            entry.number > last)
            continue;
        *found = (scan_totals){found->count + 1, LK_MAX(found->highest, entry.number)};
        insert_sorted(cursor, &entry);
    }
    const bool ok = errno == 0 || lk_fail_errno(error, "cannot read %s", folder.text);
    closedir(listing);
    cursor->count = ok ? cursor->count : 0;
    return ok;
}

bool lk_backlog_open(lk_backlog *self, const lk_layout *layout, lk_error *error)
{
    self->folder = lk_layout_record(layout, "backlog");
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        if (!lk_backlog_recount(self, &layout->opened, stage, error))
            return false;
    return true;
}

int64_t lk_backlog_length(const lk_backlog *self, lk_stage stage)
{
    /* `finished` is read first, so that it cannot have overtaken `latest`. */
    const int64_t finished = self->finished[stage];
    return self->latest[stage] - finished;
}

/* Raises `latest` to at least `number`. Returns whether that changed it. */
static bool raise_latest(lk_backlog *self, lk_stage stage, int64_t number)
{
    for (int64_t before = self->latest[stage]; before < number;)
        if (atomic_compare_exchange_weak(&self->latest[stage], &before, number))
            return true;
    return false;
}

bool lk_backlog_recount(lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                        lk_error *error)
{
    scan_totals found;
    if (!scan(self, in, stage, &(lk_backlog_cursor){0}, INT64_MAX, &found, error))
        return false;
    /* The scan may have seen an entry that is being added, which must wait for its manifest. */
    if (raise_latest(self, stage, found.highest))
        while (self->is_adding)
            poll(NULL, 0, 1);

    const int64_t latest = self->latest[stage];
    if (!scan(self, in, stage, &(lk_backlog_cursor){0}, latest, &found, error))
        return false;
    self->finished[stage] = latest - found.count;
    return true;
}

static lk_path path_being_added(const lk_backlog *self, lk_stage stage,
                                const lk_burst_address *address)
{
    return entry_path(self, stage, &(lk_backlog_entry){self->adding[stage], *address});
}

static bool create(const lk_open_folders *in, const char *path, lk_error *error)
{
    if (!lk_make_folder_in(in, lk_path_parent(path).text, error))
        return false;
    const int fd = lk_open_in(in, path, O_WRONLY | O_CREAT);
    if (fd < 0)
        return lk_fail_errno(error, "cannot create %s", path);
    close(fd);
    return true;
}

bool lk_backlog_begin(lk_backlog *self, const lk_open_folders *in, unsigned stages,
                      const lk_burst_address *address, lk_error *error)
{
    bool ok = true;
    self->is_adding = true;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        self->adding[stage] = self->latest[stage] + 1;
        if (ok && stages & 1U << stage)
            ok = create(in, path_being_added(self, stage, address).text, error);
    }
    /* The syncs come last, so that one commit of the file system's journal serves all entries. */
    for (lk_stage stage = 0; ok && stage < LK_STAGES; stage++)
        if (stages & 1U << stage)
            ok = lk_sync_folder_in(in, stage_folder(self, stage).text, error);
    return ok;
}

void lk_backlog_end(lk_backlog *self, const lk_open_folders *in, unsigned stages,
                    const lk_burst_address *address, bool stored)
{
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        if (!(stages & 1U << stage))
            continue;
        const lk_path path = path_being_added(self, stage, address);
        /* An entry that cannot be removed keeps its number. Its stage will find no burst for it. */
        if (stored || (lk_unlink_in(in, path.text) != 0 && lk_exists_in(in, path.text)))
            raise_latest(self, stage, self->adding[stage]);
    }
    self->is_adding = false;
}

bool lk_backlog_next(const lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                     lk_backlog_cursor *cursor, int64_t last, lk_backlog_entry *entry,
                     lk_error *error)
{
    entry->number = 0;
    if (cursor->next == cursor->count && cursor->passed < last &&
        !scan(self, in, stage, cursor, last, &(scan_totals){0}, error))
        return false;
    if (cursor->next < cursor->count)
        *entry = cursor->batch[cursor->next++];
    cursor->passed = entry->number ? entry->number : last;
    return true;
}

bool lk_backlog_remove(lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                       const lk_backlog_entry *entry, lk_error *error)
{
    /* This needs no sync: if a power cut brings the entry back, the stage finds its products. */
    const lk_path path = entry_path(self, stage, entry);
    if (lk_unlink_in(in, path.text) != 0)
        return errno == ENOENT ? lk_backlog_recount(self, in, stage, error)
                               : lk_fail_errno(error, "cannot remove %s", path.text);
    self->finished[stage]++;
    return true;
}
