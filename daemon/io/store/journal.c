#include "daemon/io/store/journal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/io/event.h"
#include "daemon/io/store/locate.h"
#include "daemon/io/text.h"

static lk_path journal_folder(const lk_layout *layout)
{
    return lk_path_of("%s/journal", lk_layout_channel(layout, LK_RECORDS).text);
}

/* Moves a file if it is there, and notes where to. */
static bool rescue(const lk_open_folders *in, const char *path, const char *folder, json_t *rescued,
                   lk_error *error)
{
    if (!lk_exists_in(in, path))
        return true;
    const lk_path to = lk_path_of("%s/%s", folder, basename(path));
    if (!lk_make_folder_in(in, folder, error) || !lk_move_in(in, path, to.text, error))
        return false;
    json_array_append_new(rescued, lk_json_text(to.text));
    return true;
}

/* A folder in recovered/ that is not in use. One that a failed try left empty will do. */
static lk_path rescue_folder(const lk_layout *layout, const json_t *entry)
{
    lk_address address;
    snprintf(address.day, sizeof address.day, "%s", lk_json_string_at(entry, "day"));
    for (int generation = 1;; generation++) {
        lk_address_set_name(&address, lk_json_string_at(entry, "name"), generation);
        const lk_path folder = lk_layout_burst(layout, LK_RECOVERED, &address);
        if (!lk_exists_in(&layout->opened, folder.text) ||
            lk_rmdir_in(&layout->opened, folder.text) == 0)
            return folder;
    }
}

static bool rescue_all(const lk_layout *layout, const json_t *entry, json_t *reports,
                       lk_error *error)
{
    const lk_open_folders *in = &layout->opened;
    const json_t *paths = json_object_get(entry, "paths");
    const lk_path folder = rescue_folder(layout, entry);
    /* Then it was committed elsewhere: in the original of this copy, or under other settings. */
    const bool has_listed_manifest = lk_exists_in(in, lk_json_string_at(entry, "manifest"));

    json_t *rescued = json_array();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        const char *listed = json_string_value(json_array_get(paths, i));
        if (!listed)
            continue;
        const lk_path path = lk_locate(layout, listed);
        if (has_listed_manifest && lk_text_equal(path.text, listed))
            continue;
        ok = rescue(in, path.text, folder.text, rescued, error) &&
             rescue(in, lk_path_of("%s" LK_PART, path.text).text, folder.text, rescued, error);
        if (ok) /* succeeds once the folder is empty, which frees the burst's name */
            lk_rmdir_in(in, lk_path_parent(path.text).text);
    }
    if (json_array_size(rescued) > 0) {
        json_t *event = lk_event_new("recovered", layout->channel);
        json_object_update_new(event, json_pack("{s:s, s:s, s:O}", "name",
                                                lk_json_string_at(entry, "name"), "folder",
                                                folder.text, "paths", rescued));
        json_array_append_new(reports, event);
        ok = ok && lk_sync_folder_in(in, folder.text, error);
    }
    json_decref(rescued);
    return ok;
}

/* An entry that is empty or cut short was never followed by a file. */
static bool recover(const lk_journal_entry *self, json_t *reports, lk_error *error)
{
    const lk_layout *layout = self->layout;
    json_t *entry;
    /* Through the descriptor that holds the lock, since SMB lets no other read. */
    if (!lk_load_json_from(fcntl(self->fd, F_DUPFD_CLOEXEC, 0), self->path.text, &entry, error))
        return false;
    const char *listed = lk_json_string_at(entry, "manifest");
    const lk_path manifest =
        lk_path_of("%s%s", layout->folders[LK_MANIFESTS].text,
                   listed + strlen(lk_path_above(listed, LK_MANIFEST_STEPS).text));
    bool ok = true;
    if (*listed && lk_exists_in(&layout->opened, manifest.text)) {
        ok = lk_sync_folder_in(&layout->opened, lk_path_parent(manifest.text).text, error);
    } else if (*listed) {
        lk_unlink_in(&layout->opened, lk_path_of("%s" LK_PART, manifest.text).text);
        ok = rescue_all(layout, entry, reports, error);
    }
    json_decref(entry);
    return ok || lk_fail_prefix(error, "cannot recover after a crash");
}

bool lk_journal_open(lk_journal_entry *self, const lk_layout *layout, const char *id,
                     json_t *reports, lk_error *error)
{
    const lk_path folder = journal_folder(layout);
    self->layout = layout;
    self->path = lk_path_of("%s/%s", folder.text, id);
    if (!lk_make_folder_in(&layout->opened, folder.text, error))
        return false;
    self->fd = lk_lock_file_in(&layout->opened, self->path.text, O_CREAT, LOCK_EX);
    if (self->fd < 0)
        return lk_fail_errno(error, "cannot write %s", self->path.text);
    if (recover(self, reports, error))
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
    return written ? lk_sync_folder_in(&self->layout->opened, lk_path_parent(self->path.text).text,
                                       error)
                   : lk_fail_prefix(error, "cannot write %s", self->path.text);
}

void lk_journal_close(lk_journal_entry *self, bool settled)
{
    if (settled)
        lk_unlink_in(&self->layout->opened, self->path.text);
    close(self->fd);
}

bool lk_journal_recover(const lk_layout *layout, json_t *reports, lk_error *error)
{
    const lk_path folder = journal_folder(layout);
    DIR *listing = lk_opendir_in(&layout->opened, folder.text);
    if (!listing)
        return errno == ENOENT || lk_fail_errno(error, "cannot read %s", folder.text);

    bool ok = true;
    for (const struct dirent *item; ok && (item = readdir(listing));) {
        lk_journal_entry entry = {layout, .path = lk_path_of("%s/%s", folder.text, item->d_name)};
        if (!lk_is_id(item->d_name))
            continue;
        entry.fd = lk_lock_file_in(&layout->opened, entry.path.text, 0, LOCK_EX | LOCK_NB);
        if (entry.fd >= 0) {
            ok = recover(&entry, reports, error);
            lk_journal_close(&entry, ok);
        } else if (errno != EWOULDBLOCK && errno != ENOENT) {
            ok = lk_fail_errno(error, "cannot open %s", entry.path.text);
        }
    }
    closedir(listing);
    return ok;
}
