#include "daemon/archive/store.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/archive/cube.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/protocol/event.h"
#include "daemon/util/text.h"

/* One thread writes 2 GB/s, so these outrun a channel; more would only slow its next ranking. */
enum { MOST_WRITERS = 3, LEAST_SHARED_BYTES = 256 * 1024 };

/* One attempt to store one burst. */
typedef struct attempt {
    lk_store *store;
    lk_layout *layout; /* open */
    lk_placement placement;
    lk_journal_entry journal;
    lk_frame_files files;
    json_t *event;
    bool settled;  /* see lk_journal_close */
    bool replaced; /* lk_journal_replace has nothing left to do */
} attempt;

bool lk_store_init(lk_store *self, const lk_output *output, const char *channel, lk_error *error)
{
    self->packing = output->packing;
    if (!lk_layout_init(&self->layout, output, channel, error) ||
        !lk_volumes_init(&self->site, &self->layout, error))
        return false;
    for (lk_folder folder = 0; folder < LK_RECOVERED; folder++) {
        const char *path = self->layout.folders[folder].text;
        if (!lk_make_folder(path, error))
            return errno == ENOSPC || errno == EDQUOT;
        if (access(path, W_OK) != 0)
            return lk_fail_errno(error, "cannot write to %s", path);
    }
    return true;
}

static void notice_root(lk_store *self, int fd)
{
    struct stat root;
    if (fstat(fd, &root) != 0)
        return;
    const uint64_t id = (uint64_t)root.st_dev << 32 ^ root.st_ino;
    const uint64_t before = atomic_exchange(&self->root_id, id);
    self->root_changes += before != 0 && before != id;
}

bool lk_store_open(lk_store *self, lk_layout *layout, lk_error *error)
{
    bool ok = true;
    *layout = self->layout;
    for (int i = 0; ok && i < self->site.count; i++)
        ok = lk_volume_open(&self->site.places[i], &layout->opened, error);
    if (ok)
        notice_root(self, layout->opened.at[0].fd);
    else
        lk_store_close(layout);
    return ok;
}

void lk_store_close(lk_layout *layout)
{
    lk_open_folders_close(&layout->opened);
}

static void count_recovered(lk_store *self, const json_t *reports, size_t first)
{
    for (size_t i = first; i < json_array_size(reports); i++)
        self->recovered_files +=
            (int64_t)json_array_size(json_object_get(json_array_get(reports, i), "paths"));
}

bool lk_store_lock(lk_store *self, lk_journal_entry *entry, const lk_layout *layout, const char *id,
                   json_t *reports, lk_error *error)
{
    const size_t first = json_array_size(reports);
    const bool locked = lk_journal_open(entry, layout, id, reports, error);
    count_recovered(self, reports, first);
    return locked;
}

bool lk_store_recover(lk_store *self, json_t *reports, lk_error *error)
{
    lk_layout layout;
    if (!lk_store_open(self, &layout, error))
        return false;
    const size_t first = json_array_size(reports);
    const bool ok = lk_journal_recover(&layout, reports, error);
    lk_store_close(&layout);
    count_recovered(self, reports, first);
    return ok;
}

/* Where a frame goes, or LK_FOLDERS for nowhere. */
static lk_folder folder_of(const lk_burst *burst, int index)
{
    const lk_verdict verdict = burst->slots[index].verdict;
    if (verdict == LK_GOOD || verdict == LK_UNRANKED)
        return LK_GOOD_FOLDER;
    return verdict == LK_MISSING || burst->params.discard_bad ? LK_FOLDERS : LK_BAD_FOLDER;
}

bool lk_store_has_room(lk_store *self, const lk_burst *burst, lk_error *error)
{
    const lk_path *folders = self->layout.folders;
    lk_space spaces[LK_BAD_FOLDER + 1];
    int64_t bytes[LK_FOLDERS + 1] = {0};
    if (!lk_volumes_check(&self->site, error))
        return false;
    for (lk_folder folder = 0; folder <= LK_BAD_FOLDER; folder++)
        if (!lk_space_of(folders[folder].text, &spaces[folder]))
            return true;

    const bool one_disk = spaces[LK_GOOD_FOLDER].device == spaces[LK_BAD_FOLDER].device;
    for (int i = 0; i < burst->count; i++) {
        const lk_folder folder = folder_of(burst, i);
        bytes[one_disk && folder == LK_GOOD_FOLDER ? LK_BAD_FOLDER : folder] +=
            (int64_t)lk_format_bytes(burst->format);
    }
    self->wanted_bytes = bytes[LK_BAD_FOLDER];
    errno = ENOSPC;
    for (lk_folder folder = 0; folder <= LK_BAD_FOLDER; folder++)
        if (bytes[folder] > spaces[folder].free_bytes)
            return lk_fail_errno(error, "it needs %.1f MiB on the disk of %s, which has %.1f",
                                 (double)bytes[folder] / LK_MIB, folders[folder].text,
                                 (double)spaces[folder].free_bytes / LK_MIB);
    return true;
}

/* Gives an entry of the event's `frames` a path, and a place among the files to write. */
static bool add_file(attempt *self, int index, json_t *entry, lk_folder folder)
{
    const lk_path path = lk_layout_frame(self->layout, folder, &self->placement.address, index);
    self->files.at[self->files.count++] = (lk_frame_file){.entry = entry};
    return json_object_set_new(entry, "path", json_string(path.text)) == 0;
}

static bool add_to_cube(attempt *self, json_t *entry, bool is_first)
{
    const lk_path path = lk_layout_cube(self->layout, &self->placement.address);
    if (is_first)
        self->files.at[self->files.count++] = (lk_frame_file){entry, .is_cube = true};
    return json_object_set_new(entry, "path", json_string(path.text)) == 0;
}

static bool plan_files(attempt *self, const lk_burst *burst)
{
    self->event = lk_event_stored(burst, self->layout->channel, self->placement.address.name);
    bool ok =
        json_object_update_new(
            self->event,
            json_pack("{s:i, s:[], s:o}", "revision", self->placement.revision, "warnings",
                      "settings", lk_manifest_settings(&burst->params, self->store->packing))) == 0;
    const lk_verdict in_cube = self->store->packing.cube ? lk_cube_verdict(burst) : LK_VERDICTS;
    for (int i = 0, planes = 0; ok && i < burst->count; i++) {
        json_t *entry = json_array_get(json_object_get(self->event, "frames"), i);
        if (burst->slots[i].verdict == in_cube)
            ok = add_to_cube(self, entry, planes++ == 0);
        else if (folder_of(burst, i) != LK_FOLDERS)
            ok = add_file(self, i, entry, folder_of(burst, i));
        else if (burst->slots[i].verdict != LK_MISSING)
            ok = json_object_set_new(entry, "deleted", json_string("discard")) == 0;
    }
    return ok;
}

/* Adds what only the earlier manifest knows: its warnings, and the frames that were deleted. */
static bool inherit(attempt *self, const lk_burst *burst)
{
    const json_t *earlier = self->placement.earlier,
                 *warnings = json_object_get(earlier, "warnings");
    int added = 0;
    bool ok = true;
    for (size_t i = 0; i < json_array_size(warnings); i++)
        lk_warn(json_object_get(self->event, "warnings"), "%s",
                json_string_value(json_array_get(warnings, i)));
    for (int i = 0; ok && i < burst->count; i++) {
        const json_t *old = json_array_get(json_object_get(earlier, "frames"), i);
        const bool was_stored = *lk_json_string_at(old, "digest");
        if (burst->slots[i].verdict != LK_MISSING)
            added += !was_stored;
        else if (was_stored)
            ok = json_object_update_new(json_array_get(json_object_get(self->event, "frames"), i),
                                        json_pack("{s:O, s:O?, s:O, s:O*}", "verdict",
                                                  json_object_get(old, "verdict"), "reason",
                                                  json_object_get(old, "reason"), "digest",
                                                  json_object_get(old, "digest"), "deleted",
                                                  json_object_get(old, "deleted"))) == 0;
    }
    return ok && lk_event_recount(self->event) &&
           json_object_update_new(self->event,
                                  json_pack("{s:i, s:i, s:O*}", "added", added, "rankings",
                                            lk_event_rankings(earlier) + 1, "counts_before",
                                            json_object_get(earlier, "counts"))) == 0;
}

static bool write_journal(attempt *self, const char *manifest, lk_error *error)
{
    json_t *paths = json_array();
    for (int i = 0; i < self->files.count; i++)
        json_array_append(paths, json_object_get(self->files.at[i].entry, "path"));
    const bool ok = lk_journal_write(&self->journal, &self->placement.address, paths, manifest,
                                     self->placement.earlier, error);
    json_decref(paths);
    return ok;
}

static bool write_frames(attempt *self, lk_error *error)
{
    const lk_packing *packing = &self->store->packing;
    lk_frame_files *files = &self->files;
    files->entries = json_object_get(self->event, "frames");
    files->warnings = json_object_get(self->event, "warnings");
    const int threads = lk_cpu_threads(packing->threads);
    lk_thread_pool **pool = packing->compressed ? &files->workers : &files->writers;
    const bool is_worth_sharing = threads > 1 && files->count > 1 &&
                                  lk_format_bytes(files->burst->format) >= LEAST_SHARED_BYTES;
    if ((packing->compressed || is_worth_sharing) &&
        !(*pool = lk_thread_pool_start(
              packing->compressed ? threads : LK_MIN(threads, MOST_WRITERS), error)))
        return false;
    const bool ok = lk_frame_files_write(files, error);
    lk_thread_pool_stop(*pool);
    *pool = NULL;
    return ok;
}

/* Whether the paths of the burst's new files lead to them, as its event will say. */
static bool check_in_place(const attempt *self, lk_error *error)
{
    if (!lk_open_folders_check(&self->layout->opened, error))
        return false;
    for (int i = 0; i < self->files.count; i++) {
        const char *path = lk_json_string_at(self->files.at[i].entry, "path");
        if (!lk_exists(path))
            return lk_fail(error, "%s was moved or removed as it was stored", path);
    }
    return true;
}

static bool save_manifest(attempt *self, const char *manifest, lk_error *error)
{
    lk_open_folders *in = &self->layout->opened;
    const lk_path day = lk_path_parent(manifest);
    if (!lk_make_folder_in(in, day.text, error) || !lk_open_folders_add(in, day.text, error) ||
        !lk_save_json_in(in, manifest, self->event, error))
        return false;
    if (check_in_place(self, error))
        return true;
    /* Durably, before the frames go: no crash may leave a manifest without them. */
    lk_unlink_in(in, manifest);
    self->settled = lk_sync_folder_in(in, day.text, &(lk_error){0});
    return false;
}

/* Once the manifest's part is there, this cannot be taken back: the journal will finish it. */
static bool replace_files(attempt *self, const char *manifest, lk_error *error)
{
    const lk_path part = lk_path_of("%s" LK_PART, manifest);
    self->replaced = lk_save_json_in(&self->layout->opened, part.text, self->event, error) &&
                     lk_journal_replace(&self->journal, error);
    return self->replaced && check_in_place(self, error);
}

static bool is_committed(const attempt *self, const char *manifest)
{
    const lk_open_folders *in = &self->layout->opened;
    return lk_exists_in(in, manifest) ||
           (self->placement.earlier && lk_exists_in(in, lk_path_of("%s" LK_PART, manifest).text));
}

static bool write_manifest(attempt *self, const char *manifest, lk_error *error)
{
    lk_backlog *backlog = &self->store->backlog;
    const lk_open_folders *in = &self->layout->opened;
    const lk_address *address = &self->placement.address;
    const unsigned stages = lk_event_has_good_frames(self->event) ? backlog->stages : 0;
    const bool ok =
        lk_backlog_begin(backlog, in, stages, address, error) &&
        (self->placement.earlier ? replace_files : save_manifest)(self, manifest, error);
    lk_backlog_end(backlog, in, stages, address, ok || is_committed(self, manifest));
    return ok;
}

static bool commit(attempt *self, lk_error *error)
{
    const lk_address *address = &self->placement.address;
    const lk_path manifest = lk_layout_manifest(self->layout, address, self->placement.revision);
    if (write_journal(self, manifest.text, error) && write_frames(self, error) &&
        lk_open_folders_check(&self->layout->opened, error) &&
        lk_index_enter(self->layout, self->files.burst, self->event, address, error) &&
        write_manifest(self, manifest.text, error))
        return true;

    /* The pixels are still in memory, so their files can go, unless a manifest now names them. */
    const bool committed = is_committed(self, manifest.text);
    if (committed)
        self->store->unreported = *address;
    self->settled = self->settled && !committed && lk_frame_files_remove(&self->files);
    return false;
}

/* It is no repeat to the caller if its own last try stored it, and then failed. */
static bool report_earlier(attempt *self, lk_error *error)
{
    self->event = json_incref(self->placement.earlier);
    if (!check_in_place(self, error))
        return false;
    if (lk_address_equal(&self->placement.address, &self->store->unreported))
        return true;
    return json_object_set(self->event, "repeat", json_true()) == 0 || lk_fail_memory(error);
}

static bool carry_out(attempt *self, const lk_burst *burst, lk_error *error)
{
    if (!lk_index_place(self->layout, burst, &self->placement, error))
        return false;
    if (self->placement.novelty == LK_REPEAT)
        return report_earlier(self, error);
    if (self->placement.novelty == LK_REST)
        lk_index_place_apart(self->layout, burst, &self->placement);
    const bool replaces = self->placement.novelty == LK_FULLER;
    self->files = (lk_frame_files){.burst = burst,
                                   .stay_parts = replaces,
                                   .opened = &self->layout->opened,
                                   .steps = &self->store->steps,
                                   .at = calloc(burst->count, sizeof(lk_frame_file))};
    if (!self->files.at || !plan_files(self, burst) || (replaces && !inherit(self, burst)))
        return lk_fail_memory(error);
    return commit(self, error);
}

json_t *lk_store_write(lk_store *store, const lk_burst *burst, json_t *reports, lk_error *error)
{
    lk_layout layout;
    if (!lk_store_open(store, &layout, error))
        return NULL;
    attempt self = {.store = store, .layout = &layout, .settled = true};
    const bool locked = lk_store_lock(store, &self.journal, &layout, burst->id, reports, error);
    const bool ok = locked && carry_out(&self, burst, error);
    if (locked)
        lk_journal_close(&self.journal, self.settled || self.replaced);
    lk_store_close(&layout);
    json_decref(self.placement.earlier);
    free(self.files.at);

    if (!ok) {
        json_decref(self.event);
        return NULL;
    }
    store->wanted_bytes = 0;
    store->unreported = (lk_address){0};
    json_object_del(self.event, "settings"); /* only the manifest has them */
    return self.event;
}
