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

static lk_path backlog_entry_path(const lk_backlog *self, lk_stage stage,
                                  const lk_backlog_entry *backlog_entry)
{
    return lk_path_of("%s/%" PRId64 ".%s.%s", stage_folder(self, stage).text, backlog_entry->number,
                      backlog_entry->address.day, backlog_entry->address.name);
}

static bool parse(const char *name, lk_backlog_entry *backlog_entry)
{
    enum { DAY_LENGTH = LK_DAY_SIZE - 1, MOST_DIGITS = 18 };
    char *rest;
    backlog_entry->number = strtoll(name, &rest, 10);
    if (name[0] < '1' || name[0] > '9' || rest - name > MOST_DIGITS || *rest++ != '.' ||
        strspn(rest, "0123456789") != DAY_LENGTH || rest[DAY_LENGTH] != '.')
        return false;
    snprintf(backlog_entry->address.day, LK_DAY_SIZE, "%.*s", DAY_LENGTH, rest);
    return snprintf(backlog_entry->address.name, LK_NAME_SIZE, "%s", rest + DAY_LENGTH + 1) <
           LK_NAME_SIZE;
}

static void keep_if_early(lk_backlog_cursor *cursor, const lk_backlog_entry *backlog_entry)
{
    int place = cursor->count;
    for (; place > 0 && cursor->batch[place - 1].number > backlog_entry->number; place--)
        if (place < LK_BACKLOG_BATCH)
            cursor->batch[place] = cursor->batch[place - 1];
    if (place < LK_BACKLOG_BATCH)
        cursor->batch[place] = *backlog_entry;
    cursor->count = LK_MIN(cursor->count + 1, LK_BACKLOG_BATCH);
}

typedef struct census {
    int64_t count, highest;
} census;

/* Looks at the debts from the cursor up to `last`, and fills its batch with the earliest. */
static bool scan(const lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                 lk_backlog_cursor *cursor, int64_t last, census *found, lk_error *error)
{
    const lk_path folder = stage_folder(self, stage);
    *found = (census){0};
    cursor->count = cursor->next = 0;
    DIR *listing = lk_opendir_in(in, folder.text);
    if (!listing)
        return errno == ENOENT || lk_fail_errno(error, "cannot read %s", folder.text);

    lk_backlog_entry backlog_entry;
    for (const struct dirent *item; errno = 0, (item = readdir(listing));) {
        if (!parse(item->d_name, &backlog_entry) || backlog_entry.number <= cursor->passed ||
            backlog_entry.number > last)
            continue;
        *found = (census){found->count + 1, LK_MAX(found->highest, backlog_entry.number)};
        keep_if_early(cursor, &backlog_entry);
    }
    const bool ok = errno == 0 || lk_fail_errno(error, "cannot read %s", folder.text);
    closedir(listing);
    cursor->count = ok ? cursor->count : 0;
    return ok;
}

bool lk_backlog_open(lk_backlog *self, const lk_layout *layout, lk_error *error)
{
    self->folder = lk_path_of("%s/backlog", lk_layout_channel(layout, LK_RECORDS).text);
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        if (!lk_backlog_recount(self, &layout->opened, stage, error))
            return false;
    return true;
}

int64_t lk_backlog_length(const lk_backlog *self, lk_stage stage)
{
    const int64_t settled = self->settled[stage]; /* first, so that it cannot overtake */
    return self->latest[stage] - settled;
}

/* Returns whether it was lower. */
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
    census found;
    if (!scan(self, in, stage, &(lk_backlog_cursor){0}, INT64_MAX, &found, error))
        return false;
    /* That may take in a debt that is being entered, which must not be read before its manifest. */
    if (raise_latest(self, stage, found.highest))
        while (self->is_entering)
            poll(NULL, 0, 1);

    const int64_t latest = self->latest[stage];
    if (!scan(self, in, stage, &(lk_backlog_cursor){0}, latest, &found, error))
        return false;
    self->settled[stage] = latest - found.count;
    return true;
}

static lk_path next_path(const lk_backlog *self, lk_stage stage, const lk_address *address)
{
    return backlog_entry_path(self, stage, &(lk_backlog_entry){self->entered[stage], *address});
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
                      const lk_address *address, lk_error *error)
{
    bool ok = true;
    self->is_entering = true;
    for (lk_stage stage = 0; stage < LK_STAGES; stage++)
        self->entered[stage] = self->latest[stage] + 1;
    for (lk_stage stage = 0; ok && stage < LK_STAGES; stage++)
        ok = !(stages & 1U << stage) || create(in, next_path(self, stage, address).text, error);
    /* Afterwards, so that one commit of the file system's journal serves them all. */
    for (lk_stage stage = 0; ok && stage < LK_STAGES; stage++)
        ok =
            !(stages & 1U << stage) || lk_sync_folder_in(in, stage_folder(self, stage).text, error);
    return ok;
}

void lk_backlog_end(lk_backlog *self, const lk_open_folders *in, unsigned stages,
                    const lk_address *address, bool stored)
{
    for (lk_stage stage = 0; stage < LK_STAGES; stage++) {
        if (!(stages & 1U << stage))
            continue;
        const lk_path path = next_path(self, stage, address);
        /* One that cannot be taken back keeps its number, and is found later to have no burst. */
        if (stored || (lk_unlink_in(in, path.text) != 0 && lk_exists_in(in, path.text)))
            raise_latest(self, stage, self->entered[stage]);
    }
    self->is_entering = false;
}

bool lk_backlog_next(const lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                     lk_backlog_cursor *cursor, int64_t last, lk_backlog_entry *backlog_entry,
                     lk_error *error)
{
    backlog_entry->number = 0;
    if (cursor->next == cursor->count && cursor->passed < last &&
        !scan(self, in, stage, cursor, last, &(census){0}, error))
        return false;
    if (cursor->next < cursor->count)
        *backlog_entry = cursor->batch[cursor->next++];
    cursor->passed = backlog_entry->number ? backlog_entry->number : last;
    return true;
}

bool lk_backlog_settle(lk_backlog *self, const lk_open_folders *in, lk_stage stage,
                       const lk_backlog_entry *backlog_entry, lk_error *error)
{
    /* Not synced: a debt that a power cut brings back finds its products there. */
    const lk_path path = backlog_entry_path(self, stage, backlog_entry);
    if (lk_unlink_in(in, path.text) != 0)
        return errno == ENOENT ? lk_backlog_recount(self, in, stage, error)
                               : lk_fail_errno(error, "cannot remove %s", path.text);
    self->settled[stage]++;
    return true;
}
