#include "daemon/archive/journal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/archive/relocate.h"
#include "daemon/post/products.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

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
        ok = (json_object_get(entry, "replaced") || /* then that file is still the earlier one */
              rescue(in, path.text, folder.text, rescued, error)) &&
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

/* Syncs each folder that holds one of the files that are this object's keys. */
static bool sync_folders(const lk_layout *layout, json_t *files, lk_error *error)
{
    json_t *synced = json_object(), *value;
    const char *path;
    bool ok = true;
    json_object_foreach (files, path, value) {
        const lk_path folder = lk_path_parent(path);
        if (!ok || json_object_get(synced, folder.text))
            continue;
        json_object_set_new_nocheck(synced, folder.text, json_true());
        ok = lk_sync_folder_in(&layout->opened, folder.text, error) || errno == ENOENT;
    }
    json_decref(synced);
    return ok;
}

/* A part that is gone has its name already. */
static bool name_part(const lk_layout *layout, const char *path, lk_error *error)
{
    return lk_rename_in(&layout->opened, lk_path_of("%s" LK_PART, path).text, path) == 0 ||
           errno == ENOENT || lk_fail_errno(error, "cannot replace %s", path);
}

/* Notes them as keys of `files`. */
static bool name_parts(const lk_layout *layout, const json_t *paths, json_t *files, lk_error *error)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const lk_path path = lk_locate(layout, json_string_value(json_array_get(paths, i)));
        if (json_object_set_new_nocheck(files, path.text, json_true()) != 0)
            return lk_fail_memory(error);
        if (!name_part(layout, path.text, error))
            return false;
    }
    return sync_folders(layout, files, error);
}

/* Those whose names the new `files` have not taken. */
static bool remove_replaced(const lk_layout *layout, const json_t *paths, const json_t *files,
                            lk_error *error)
{
    json_t *removed = json_object();
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(paths); i++) {
        const lk_path path = lk_locate(layout, json_string_value(json_array_get(paths, i)));
        if (json_object_get(files, path.text))
            continue;
        json_object_set_new_nocheck(removed, path.text, json_true());
        ok = lk_unlink_in(&layout->opened, path.text) == 0 || errno == ENOENT ||
             lk_fail_errno(error, "cannot remove %s", path.text);
        lk_rmdir_in(&layout->opened, lk_path_parent(path.text).text); /* if that left it empty */
    }
    ok = ok && sync_folders(layout, removed, error);
    json_decref(removed);
    return ok;
}

/* Where the entry's manifest belongs now. */
static lk_path manifest_of(const lk_layout *layout, const json_t *entry)
{
    const char *listed = lk_json_string_at(entry, "manifest");
    return lk_path_of("%s%s", layout->folders[LK_MANIFESTS].text,
                      listed + strlen(lk_path_above(listed, LK_MANIFEST_STEPS).text));
}

/* It may be done again after a crash at any step. */
static bool replace(const lk_layout *layout, const json_t *entry, lk_error *error)
{
    const lk_path manifest = manifest_of(layout, entry);
    json_t *files = json_object();
    const bool ok = name_parts(layout, json_object_get(entry, "paths"), files, error) &&
                    name_part(layout, manifest.text, error) &&
                    lk_sync_folder_in(&layout->opened, lk_path_parent(manifest.text).text, error) &&
                    remove_replaced(layout, json_object_get(entry, "replaced"), files, error);
    json_decref(files);

    lk_address address;
    snprintf(address.day, sizeof address.day, "%s", lk_json_string_at(entry, "day"));
    snprintf(address.name, sizeof address.name, "%s", lk_json_string_at(entry, "name"));
    for (lk_stage stage = 0; ok && stage < LK_STAGES; stage++)
        lk_products_remove(layout, stage, &address, (int)lk_json_integer_at(entry, "count"));
    return ok;
}

/* Through the descriptor that holds the lock, since SMB lets no other read. */
static bool load(const lk_journal_entry *self, json_t **entry, lk_error *error)
{
    lseek(self->fd, 0, SEEK_SET);
    return lk_load_json_from(fcntl(self->fd, F_DUPFD_CLOEXEC, 0), self->path.text, entry, error);
}

bool lk_journal_replace(const lk_journal_entry *self, lk_error *error)
{
    json_t *entry;
    const bool ok = load(self, &entry, error) && (entry || lk_fail_memory(error)) &&
                    replace(self->layout, entry, error);
    json_decref(entry);
    return ok;
}

/* An entry that is empty or cut short was never followed by a file. */
static bool recover(const lk_journal_entry *self, json_t *reports, lk_error *error)
{
    const lk_layout *layout = self->layout;
    const lk_open_folders *in = &layout->opened;
    json_t *entry;
    if (!load(self, &entry, error))
        return false;
    const lk_path manifest = manifest_of(layout, entry),
                  part = lk_path_of("%s" LK_PART, manifest.text);
    const bool listed = *lk_json_string_at(entry, "manifest"),
               committed = listed && lk_exists_in(in, manifest.text);
    bool ok = true;
    if (json_object_get(entry, "replaced") && (committed || lk_exists_in(in, part.text))) {
        ok = replace(layout, entry, error);
    } else if (committed) {
        ok = lk_sync_folder_in(in, lk_path_parent(manifest.text).text, error);
    } else if (listed) {
        lk_unlink_in(in, part.text);
        lk_unlink_in(in, lk_path_of("%s" LK_PART, part.text).text);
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

static json_t *describe_replaced(const json_t *earlier)
{
    const json_t *frames = json_object_get(earlier, "frames");
    json_t *paths = json_array();
    for (size_t i = 0; i < json_array_size(frames); i++) {
        json_t *path = json_object_get(json_array_get(frames, i), "path");
        if (json_is_string(path))
            json_array_append(paths, path);
    }
    return json_pack("{s:o, s:i}", "replaced", paths, "count", (int)json_array_size(frames));
}

bool lk_journal_write(lk_journal_entry *self, const lk_address *address, json_t *paths,
                      const char *manifest, const json_t *earlier, lk_error *error)
{
    json_t *entry = json_pack("{s:s, s:s, s:s, s:O}", "day", address->day, "name", address->name,
                              "manifest", manifest, "paths", paths);
    if (earlier)
        entry = lk_event_extend(entry, describe_replaced(earlier));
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
