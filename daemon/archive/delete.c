#include "daemon/archive/delete.h"

#include <errno.h>

#include "daemon/protocol/event.h"
#include "daemon/util/log.h"

static bool is_deletable(const lk_manifest_frame *frame)
{
    return lk_manifest_frame_is_bad(frame) && frame->path;
}

static bool has_deletable(const lk_manifest *manifest)
{
    for (int i = 0; manifest && i < manifest->frame_count; i++)
        if (is_deletable(&manifest->frames[i]))
            return !manifest->keep_all;
    return false;
}

/* Files are named by index and not by `path`, so that no manifest can point outside `folder`. */
static bool remove_files(const lk_layout *layout, const lk_manifest *manifest, const char *folder,
                         lk_error *error)
{
    for (int i = 0; i < manifest->frame_count; i++) {
        if (!is_deletable(&manifest->frames[i]))
            continue;
        const lk_path path = lk_path_of("%s/" LK_FRAME_NAME, folder, i);
        if (lk_unlink_in(&layout->opened, path.text) != 0 && errno != ENOENT)
            return lk_fail_errno(error, "cannot delete %s", path.text);
    }
    return true;
}

/* Saves `found->earlier` as its next revision. Lists the deleted frames in `indices`. */
static bool save_revision(const lk_layout *layout, const lk_placement *found,
                          lk_deletion_cause cause, json_t *indices, lk_error *error)
{
    lk_manifest *manifest = found->earlier;
    for (int i = 0; i < manifest->frame_count; i++) {
        lk_manifest_frame *frame = &manifest->frames[i];
        if (!is_deletable(frame))
            continue;
        frame->path = NULL;
        frame->deleted = lk_deletion_cause_names[cause];
        json_array_append_new(indices, json_integer(i));
    }
    manifest->revision = found->revision;
    manifest->added = 0;
    manifest->counts_before = (lk_verdict_counts){0};
    const lk_path path = lk_layout_manifest(layout, &found->address, found->revision);
    return lk_manifest_save(manifest, &layout->opened, path.text, error);
}

static void report(lk_event_sink *sink, const lk_manifest *manifest, const char *cause,
                   json_t *indices)
{
    const int count = (int)json_array_size(indices);
    json_t *event = lk_event_extend(lk_manifest_begin_event(manifest, "deleted"),
                                    json_pack("{s:i, s:s, s:O}", "revision", manifest->revision,
                                              "reason", cause, "indices", indices));
    lk_log(LK_INFO, "%s: deleted the %d bad frames of burst %s, for %s", manifest->channel, count,
           manifest->name, cause);
    sink->deleted_frames += count;
    if (sink->publish)
        sink->publish(sink->context, event);
    json_decref(event);
}

static bool rename_and_empty(const lk_layout *layout, const lk_manifest *manifest,
                             const char *folder, const char *renamed, lk_error *error)
{
    return (lk_exists_in(&layout->opened, renamed) ||
            lk_rename_in(&layout->opened, folder, renamed) == 0 ||
            lk_fail_errno(error, "cannot rename %s", folder)) &&
           lk_sync_folder_in(&layout->opened, lk_path_parent(renamed).text, error) &&
           remove_files(layout, manifest, renamed, error);
}

bool lk_store_delete_bad(lk_store *store, const lk_burst_address *address, lk_deletion_cause cause,
                         lk_error *error)
{
    lk_layout layout;
    if (!lk_store_open(store, &layout, error))
        return false;
    const lk_path folder = lk_layout_burst(&layout, LK_BAD_FOLDER, address);
    const lk_path renamed = lk_layout_deleting(&layout, address, cause);
    json_t *indices = json_array();
    lk_placement found = {.address = *address};
    bool ok = lk_index_latest(&layout, &found, error);
    const bool needed = ok && has_deletable(found.earlier) && lk_is_id(found.earlier->id);
    char id[LK_ID_SIZE];
    snprintf(id, sizeof id, "%s", needed ? found.earlier->id : "");

    /*
     * Late frames change the verdicts, so the manifest is read again under the journal's lock. A
     * disk may be too full even for the lock file. Then no late frame can be stored either, so the
     * files are deleted first, and the lock is taken afterwards for the new revision.
     */
    lk_journal_entry lock;
    bool locked = needed && lk_journal_open(&lock, &layout, id, &store->sink, &(lk_error){0});
    ok = ok && (!locked || lk_index_latest(&layout, &found, error));
    if (ok && needed && has_deletable(found.earlier))
        ok = rename_and_empty(&layout, found.earlier, folder.text, renamed.text, error) &&
             (locked || (locked = lk_journal_open(&lock, &layout, id, &store->sink, error))) &&
             save_revision(&layout, &found, cause, indices, error);
    /* A folder that still holds somebody else's files gets its old name back. */
    if (ok && lk_rmdir_in(&layout.opened, renamed.text) != 0 && errno != ENOENT)
        lk_rename_in(&layout.opened, renamed.text, folder.text);
    if (locked)
        lk_journal_close(&lock, true);
    lk_store_close(&layout);
    if (ok && json_array_size(indices) > 0)
        report(&store->sink, found.earlier, lk_deletion_cause_names[cause], indices);
    json_decref(indices);
    lk_manifest_unref(found.earlier);
    return ok;
}
