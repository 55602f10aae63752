#include "daemon/archive/journal.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#include "daemon/archive/relocate.h"
#include "daemon/protocol/event.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

/* The contents of an entry. The pointers borrow from `json`. */
typedef struct record {
    json_t *json;
    lk_burst_address address;
    const char *manifest; /* the path as it was listed; empty if the entry is empty or cut short */
    const json_t *paths;  /* an array of the new files */
    const json_t *replaced; /* an array of the earlier ranking's files, or NULL for a new burst */
    int replaced_frame_count;
} record;

/* Reads through the descriptor that holds the lock, since SMB lets no other descriptor read. */
static bool read_record(const lk_journal_entry *self, record *entry, lk_error *error)
{
    json_t *json;
    lseek(self->fd, 0, SEEK_SET);
    if (!lk_load_json_from(fcntl(self->fd, F_DUPFD_CLOEXEC, 0), self->path.text, &json, error))
        return false;
    *entry = (record){.json = json,
                      .manifest = lk_json_string_at(json, "manifest"),
                      .paths = json_object_get(json, "paths"),
                      .replaced = json_object_get(json, "replaced"),
                      .replaced_frame_count = (int)lk_json_integer_at(json, "count")};
    snprintf(entry->address.day, LK_DAY_SIZE, "%s", lk_json_string_at(json, "day"));
    snprintf(entry->address.name, LK_NAME_SIZE, "%s", lk_json_string_at(json, "name"));
    return true;
}

/* Moves a file, if it exists, to `folder`, and appends its new path to the array `moved`. */
static bool move_if_present(const lk_open_folders *in, const char *path, const char *folder,
                            json_t *moved, lk_error *error)
{
    if (!lk_exists_in(in, path))
        return true;
    const lk_path to = lk_path_of("%s/%s", folder, basename(path));
    return lk_make_folder_in(in, folder, error) && lk_move_in(in, path, to.text, error) &&
           (json_array_append_new(moved, lk_json_text(to.text)) == 0 || lk_fail_memory(error));
}

/* Returns an unused folder in recovered/. One that a failed attempt left empty counts as unused. */
static lk_path choose_recovered_folder(const lk_layout *layout, const record *entry)
{
    lk_burst_address address = entry->address;
    for (int generation = 1;; generation++) {
        lk_burst_address_set_name(&address, entry->address.name, generation);
        const lk_path folder = lk_layout_burst(layout, LK_RECOVERED, &address);
        if (!lk_exists_in(&layout->opened, folder.text) ||
            lk_rmdir_in(&layout->opened, folder.text) == 0)
            return folder;
    }
}

static bool move_listed_files(const lk_layout *layout, const record *entry, const char *folder,
                              json_t *moved, lk_error *error)
{
    const lk_open_folders *in = &layout->opened;
    /*
     * If the manifest exists at the path that was listed, the burst was committed elsewhere: in the
     * original of this copy, or under other settings. The files at the listed paths belong to it.
     */
    const bool committed_elsewhere = lk_exists_in(in, entry->manifest);
    for (size_t i = 0; i < json_array_size(entry->paths); i++) {
        const char *listed = json_string_value(json_array_get(entry->paths, i));
        if (!listed)
            continue;
        const lk_path path = lk_locate(layout, listed);
        if (committed_elsewhere && lk_text_equal(path.text, listed))
            continue;
        /* In an uncommitted replacement, the file at `path` is still the earlier ranking's. */
        if ((!entry->replaced && !move_if_present(in, path.text, folder, moved, error)) ||
            !move_if_present(in, lk_path_of("%s" LK_PART, path.text).text, folder, moved, error))
            return false;
        /* This succeeds once the folder is empty, which frees the burst's name. */
        lk_rmdir_in(in, lk_path_parent(path.text).text);
    }
    return true;
}

static bool recover_uncommitted(const lk_layout *layout, const record *entry, lk_event_sink *sink,
                                lk_error *error)
{
    const lk_path folder = choose_recovered_folder(layout, entry);
    json_t *moved = json_array();
    bool ok = move_listed_files(layout, entry, folder.text, moved, error);
    const int count = (int)json_array_size(moved);
    json_t *event = lk_event_extend(lk_event_new("recovered", layout->channel),
                                    json_pack("{s:s, s:s, s:o}", "name", entry->address.name,
                                              "folder", folder.text, "paths", moved));
    if (count > 0) {
        ok = ok && lk_sync_folder_in(&layout->opened, folder.text, error);
        lk_log(LK_WARNING, "%s: burst %s was never committed; its %d files are recovered in %s",
               layout->channel, entry->address.name, count, folder.text);
        sink->recovered_files += count;
        if (sink->publish)
            sink->publish(sink->context, event);
    }
    json_decref(event);
    return ok;
}

/* `files` is a set of paths, held as an object's keys. This syncs each of their folders once. */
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

/* A part file that is gone was renamed before a crash. */
static bool rename_part(const lk_layout *layout, const char *path, lk_error *error)
{
    return lk_rename_in(&layout->opened, lk_path_of("%s" LK_PART, path).text, path) == 0 ||
           errno == ENOENT || lk_fail_errno(error, "cannot replace %s", path);
}

/* Also adds each renamed file to the set `files`. */
static bool rename_parts(const lk_layout *layout, const json_t *paths, json_t *files,
                         lk_error *error)
{
    for (size_t i = 0; i < json_array_size(paths); i++) {
        const lk_path path = lk_locate(layout, json_string_value(json_array_get(paths, i)));
        if (json_object_set_new_nocheck(files, path.text, json_true()) != 0)
            return lk_fail_memory(error);
        if (!rename_part(layout, path.text, error))
            return false;
    }
    return sync_folders(layout, files, error);
}

/* Removes each of `paths` unless a new file, in the set `files`, has taken its name. */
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
        lk_rmdir_in(&layout->opened, lk_path_parent(path.text).text); /* only if it is empty */
    }
    ok = ok && sync_folders(layout, removed, error);
    json_decref(removed);
    return ok;
}

/* Returns where the entry's manifest belongs in the archive as it is now. */
static lk_path current_manifest_path(const lk_layout *layout, const record *entry)
{
    const size_t above = strlen(lk_path_ancestor(entry->manifest, LK_MANIFEST_DEPTH).text);
    return lk_path_of("%s%s", layout->folders[LK_MANIFESTS].text, entry->manifest + above);
}

/* This can be repeated after a crash at any step. */
static bool finish_replacement(const lk_layout *layout, const record *entry, lk_error *error)
{
    const lk_path manifest = current_manifest_path(layout, entry);
    json_t *files = json_object();
    const bool ok = rename_parts(layout, entry->paths, files, error) &&
                    rename_part(layout, manifest.text, error) &&
                    lk_sync_folder_in(&layout->opened, lk_path_parent(manifest.text).text, error) &&
                    remove_replaced(layout, entry->replaced, files, error);
    json_decref(files);
    for (lk_stage stage = 0; ok && stage < LK_STAGES; stage++)
        lk_products_remove(layout, stage, &entry->address, entry->replaced_frame_count);
    return ok;
}

bool lk_journal_replace(const lk_journal_entry *self, lk_error *error)
{
    record entry;
    if (!read_record(self, &entry, error))
        return false;
    const bool ok =
        entry.json ? finish_replacement(self->layout, &entry, error) : lk_fail_memory(error);
    json_decref(entry.json);
    return ok;
}

/* No file is created until the entry is synced, so one that is empty or cut short needs nothing. */
static bool recover(const lk_journal_entry *self, lk_event_sink *sink, lk_error *error)
{
    const lk_layout *layout = self->layout;
    const lk_open_folders *in = &layout->opened;
    record entry;
    if (!read_record(self, &entry, error))
        return false;
    const lk_path manifest = current_manifest_path(layout, &entry),
                  part = lk_path_of("%s" LK_PART, manifest.text);
    const bool listed = *entry.manifest, committed = listed && lk_exists_in(in, manifest.text);
    bool ok = true;
    if (entry.replaced && (committed || lk_exists_in(in, part.text))) {
        ok = finish_replacement(layout, &entry, error);
    } else if (committed) {
        ok = lk_sync_folder_in(in, lk_path_parent(manifest.text).text, error);
    } else if (listed) {
        lk_unlink_in(in, part.text);
        lk_unlink_in(in, lk_path_of("%s" LK_PART, part.text).text);
        ok = recover_uncommitted(layout, &entry, sink, error);
    }
    json_decref(entry.json);
    return ok || lk_fail_prefix(error, "cannot recover after a crash");
}

bool lk_journal_open(lk_journal_entry *self, const lk_layout *layout, const char *id,
                     lk_event_sink *sink, lk_error *error)
{
    const lk_path folder = lk_layout_record(layout, LK_JOURNAL_NAME);
    self->layout = layout;
    self->path = lk_path_of("%s/%s", folder.text, id);
    if (!lk_make_folder_in(&layout->opened, folder.text, error))
        return false;
    self->fd = lk_lock_file_in(&layout->opened, self->path.text, O_CREAT, LOCK_EX);
    if (self->fd < 0)
        return lk_fail_errno(error, "cannot write %s", self->path.text);
    if (recover(self, sink, error))
        return true;
    lk_journal_close(self, false);
    return false;
}

/* Returns an array of the manifest's files, with a cube listed once, or NULL if out of memory. */
static json_t *list_files(const lk_manifest *manifest)
{
    json_t *paths = json_array();
    const char *cube = NULL;
    for (int i = 0; i < manifest->frame_count; i++) {
        const char *path = manifest->frames[i].path;
        if (!path || lk_text_equal(path, cube))
            continue;
        if (lk_text_equal(basename(path), LK_CUBE_NAME))
            cube = path;
        if (json_array_append_new(paths, json_string(path)) != 0) {
            json_decref(paths);
            return NULL;
        }
    }
    return paths;
}

bool lk_journal_write(lk_journal_entry *self, const lk_burst_address *address,
                      const lk_manifest *manifest, const char *manifest_path,
                      const lk_manifest *earlier, lk_error *error)
{
    json_t *entry = json_pack("{s:s, s:s, s:s, s:o}", "day", address->day, "name", address->name,
                              "manifest", manifest_path, "paths", list_files(manifest));
    const bool built =
        !earlier ||
        json_object_update_new(entry, json_pack("{s:o, s:i}", "replaced", list_files(earlier),
                                                "count", earlier->frame_count)) == 0;
    char *text = built ? lk_json_dump(entry) : NULL;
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

void lk_journal_close(lk_journal_entry *self, bool consistent)
{
    if (consistent)
        lk_unlink_in(&self->layout->opened, self->path.text);
    close(self->fd);
}

bool lk_journal_recover(const lk_layout *layout, lk_event_sink *sink, lk_error *error)
{
    const lk_path folder = lk_layout_record(layout, LK_JOURNAL_NAME);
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
            ok = recover(&entry, sink, error);
            lk_journal_close(&entry, ok);
        } else if (errno != EWOULDBLOCK && errno != ENOENT) {
            ok = lk_fail_errno(error, "cannot open %s", entry.path.text);
        }
    }
    closedir(listing);
    return ok;
}
