#include "daemon/io/store/journal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/io/event.h"
#include "daemon/io/text.h"

static lk_path journal_folder(const lk_layout *layout)
{
    return lk_path_of("%s/journal", lk_layout_channel(layout, LK_RECORDS).text);
}

/* Moves a file if it is there, and notes where to. */
static bool rescue(const char *path, const char *folder, json_t *rescued, lk_error *error)
{
    if (!lk_exists(path))
        return true;
    const lk_path to = lk_path_of("%s/%s", folder, basename(path));
    if (!lk_make_folder(folder, error) || !lk_move(path, to.text, error))
        return false;
    json_array_append_new(rescued, lk_json_text(to.text));
    return true;
}

static bool rescue_all(const lk_layout *layout, const json_t *entry, json_t *reports,
                       lk_error *error)
{
    const char *name = lk_json_string_at(entry, "name");
    const json_t *paths = json_object_get(entry, "paths");
    lk_address address;
    lk_path folder;
    snprintf(address.day, sizeof address.day, "%s", lk_json_string_at(entry, "day"));
    int generation = 0;
    do {
        lk_address_set_name(&address, name, ++generation);
        folder = lk_layout_burst(layout, LK_RECOVERED, &address);
    } while (lk_exists(folder.text) && rmdir(folder.text) != 0); /* a failed try leaves it empty */

    json_t *rescued = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        const char *path = json_string_value(json_array_get(paths, i));
        ok = !path || (rescue(path, folder.text, rescued, error) &&
                       rescue(lk_path_of("%s" LK_PART, path).text, folder.text, rescued, error));
        if (ok && path) /* succeeds once the folder is empty, which frees the burst's name */
            rmdir(lk_path_parent(path).text);
    }
    if (json_array_size(rescued) > 0) {
        json_t *event = lk_event_new("recovered", layout->channel);
        json_object_update_new(event, json_pack("{s:s, s:s, s:O}", "name", name, "folder",
                                                folder.text, "paths", rescued));
        json_array_append_new(reports, event);
        ok = ok && lk_sync_folder(folder.text, error);
    }
    json_decref(rescued);
    return ok;
}

/* An entry that is empty or cut short was never followed by a file. */
static bool recover(const lk_journal_entry *self, const lk_layout *layout, json_t *reports,
                    lk_error *error)
{
    json_t *entry;
    if (!lk_load_json(self->path.text, &entry, error))
        return false;
    const char *manifest = lk_json_string_at(entry, "manifest");
    bool ok = true;
    if (*manifest && lk_exists(manifest)) {
        ok = lk_sync_folder(lk_path_parent(manifest).text, error);
    } else if (*manifest) {
        unlink(lk_path_of("%s" LK_PART, manifest).text);
        ok = rescue_all(layout, entry, reports, error);
    }
    json_decref(entry);
    return ok || lk_fail_prefix(error, "cannot recover after a crash");
}

/* Whoever held the lock may have removed the file meanwhile; then it is made again. */
static bool lock(lk_journal_entry *self, int operation)
{
    for (;;) {
        struct stat about;
        self->fd = open(self->path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
        if (self->fd < 0)
            return false;
        const bool locked = flock(self->fd, operation) == 0 && fstat(self->fd, &about) == 0;
        if (locked && about.st_nlink > 0)
            return true;
        const int cause = errno;
        close(self->fd);
        errno = cause;
        if (!locked)
            return false;
    }
}

bool lk_journal_open(lk_journal_entry *self, const lk_layout *layout, const char *id,
                     json_t *reports, lk_error *error)
{
    const lk_path folder = journal_folder(layout);
    self->path = lk_path_of("%s/%s", folder.text, id);
    if (!lk_make_folder(folder.text, error))
        return false;
    if (!lock(self, LOCK_EX))
        return lk_fail_errno(error, "cannot write %s", self->path.text);
    if (recover(self, layout, reports, error))
        return true;
    lk_journal_close(self, false);
    return false;
}

bool lk_journal_write(lk_journal_entry *self, const lk_address *address, json_t *paths,
                      const char *manifest, lk_error *error)
{
    json_t *entry = json_pack("{s:s, s:s, s:s, s:O}", "day", address->day, "name", address->name,
                              "manifest", manifest, "paths", paths);
    char *text = lk_json_dump(entry);
    json_decref(entry);
    if (!text)
        return lk_fail_memory(error);
    const bool written = (ftruncate(self->fd, 0) == 0 || lk_fail_errno(error, "truncate failed")) &&
                         lk_write_at(self->fd, text, strlen(text), 0, error) &&
                         (fsync(self->fd) == 0 || lk_fail_errno(error, "sync failed"));
    free(text);
    return written ? lk_sync_folder(lk_path_parent(self->path.text).text, error)
                   : lk_fail_prefix(error, "cannot write %s", self->path.text);
}

void lk_journal_close(lk_journal_entry *self, bool settled)
{
    if (settled)
        unlink(self->path.text);
    close(self->fd);
}

bool lk_journal_recover(const lk_layout *layout, json_t *reports, lk_error *error)
{
    const lk_path folder = journal_folder(layout);
    DIR *listing = opendir(folder.text);
    if (!listing)
        return errno == ENOENT || lk_fail_errno(error, "cannot read %s", folder.text);

    bool ok = true;
    for (const struct dirent *item; ok && (item = readdir(listing));) {
        lk_journal_entry entry = {.path = lk_path_of("%s/%s", folder.text, item->d_name)};
        if (!lk_is_id(item->d_name))
            continue;
        if (lock(&entry, LOCK_EX | LOCK_NB)) {
            ok = recover(&entry, layout, reports, error);
            lk_journal_close(&entry, ok);
        } else if (errno != EWOULDBLOCK) {
            ok = lk_fail_errno(error, "cannot open %s", entry.path.text);
        }
    }
    closedir(listing);
    return ok;
}
