#include "daemon/archive/delete.h"

#include <errno.h>
#include <unistd.h>

#include "daemon/archive/journal.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

static bool is_deletable(const json_t *entry)
{
    return lk_entry_is_bad(entry) && *lk_json_string_at(entry, "path");
}

static bool has_deletable(const json_t *manifest)
{
    const json_t *frames = json_object_get(manifest, "frames");
    for (size_t i = 0; i < json_array_size(frames); i++)
        if (is_deletable(json_array_get(frames, i)))
            return !json_is_true(json_object_get(manifest, "keep_all"));
    return false;
}

/* By index and not by path, so that no manifest can lead out of the folder. */
static bool remove_files(const lk_layout *layout, const json_t *manifest, const char *folder,
                         lk_error *error)
{
    const json_t *frames = json_object_get(manifest, "frames");
    for (size_t i = 0; i < json_array_size(frames); i++) {
        const lk_path path = lk_path_of("%s/" LK_FRAME_NAME, folder, (int)i);
        if (is_deletable(json_array_get(frames, i)) &&
            lk_unlink_in(&layout->opened, path.text) != 0 && errno != ENOENT)
            return lk_fail_errno(error, "cannot delete %s", path.text);
    }
    return true;
}

/* Makes the manifest its next revision, and returns the event that tells of it. */
static json_t *revise(json_t *manifest, int revision, lk_cause cause)
{
    const json_t *frames = json_object_get(manifest, "frames");
    json_t *indices = json_array();
    for (size_t i = 0; i < json_array_size(frames); i++) {
        json_t *entry = json_array_get(frames, i);
        if (!is_deletable(entry))
            continue;
        json_object_update_new(entry,
                               json_pack("{s:n, s:s}", "path", "deleted", lk_cause_names[cause]));
        json_array_append_new(indices, json_integer((json_int_t)i));
    }
    json_object_set_new(manifest, "revision", json_integer(revision));
    json_object_del(manifest, "added");
    json_object_del(manifest, "counts_before");

    json_t *event = lk_event_new("deleted", lk_json_string_at(manifest, "channel"));
    /* clang-format off */
    json_object_update_new(event, json_pack("{s:O, s:O, s:O, s:i, s:s, s:o}",
        "burst", json_object_get(manifest, "burst"),
        "name", json_object_get(manifest, "name"),
        "run", json_object_get(manifest, "run"),
        "revision", revision,
        "reason", lk_cause_names[cause],
        "indices", indices));
    /* clang-format on */
    return event;
}

static bool record(lk_store *store, const lk_layout *layout, lk_placement *found, lk_cause cause,
                   json_t *reports, lk_error *error)
{
    json_t *event = revise(found->earlier, found->revision, cause);
    const bool ok = lk_save_json_in(
        &layout->opened, lk_layout_manifest(layout, &found->address, found->revision).text,
        found->earlier, error);
    if (ok) {
        store->deleted_frames += (int64_t)json_array_size(json_object_get(event, "indices"));
        json_array_append(reports, event);
    }
    json_decref(event);
    return ok;
}

static bool empty_folder(const lk_layout *layout, const lk_placement *found, const char *folder,
                         const char *doomed, lk_error *error)
{
    return (lk_exists_in(&layout->opened, doomed) ||
            lk_rename_in(&layout->opened, folder, doomed) == 0 ||
            lk_fail_errno(error, "cannot rename %s", folder)) &&
           lk_sync_folder_in(&layout->opened, lk_path_parent(doomed).text, error) &&
           remove_files(layout, found->earlier, doomed, error);
}

static bool delete_bad(lk_store *store, const lk_layout *layout, const lk_address *address,
                       lk_cause cause, json_t *reports, lk_error *error)
{
    const lk_path folder = lk_layout_burst(layout, LK_BAD_FOLDER, address);
    const lk_path doomed = lk_layout_doomed(layout, address, cause);
    lk_placement found = {.address = *address};
    bool ok = lk_index_latest(layout, &found, error);
    char id[LK_ID_SIZE + 1]; /* so that one that is too long stays so */
    snprintf(id, sizeof id, "%s", lk_json_string_at(found.earlier, "burst"));

    /*
     * Late frames change the verdicts, so it holds the journal's lock and reads them again. A disk
     * may be too full even for that. Then no late frame can be stored, and the record has to wait.
     */
    lk_journal_entry lock;
    const bool due = ok && lk_is_id(id) && has_deletable(found.earlier);
    bool locked = due && lk_store_lock(store, &lock, layout, id, reports, &(lk_error){0});
    ok = ok && (!locked || lk_index_latest(layout, &found, error));
    if (ok && due && has_deletable(found.earlier))
        ok = empty_folder(layout, &found, folder.text, doomed.text, error) &&
             (locked || (locked = lk_store_lock(store, &lock, layout, id, reports, error))) &&
             record(store, layout, &found, cause, reports, error);
    /* What somebody else put there goes back under the old name. */
    if (ok && lk_rmdir_in(&layout->opened, doomed.text) != 0 && errno != ENOENT)
        lk_rename_in(&layout->opened, doomed.text, folder.text);
    if (locked)
        lk_journal_close(&lock, true);
    json_decref(found.earlier);
    return ok;
}

bool lk_store_delete_bad(lk_store *store, const lk_address *address, lk_cause cause,
                         json_t *reports, lk_error *error)
{
    lk_layout layout;
    if (!lk_store_open(store, &layout, error))
        return false;
    const bool ok = delete_bad(store, &layout, address, cause, reports, error);
    lk_store_close(&layout);
    return ok;
}
