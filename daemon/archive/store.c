#include "daemon/archive/store.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/archive/burst_observation.h"
#include "daemon/archive/burst_seeing.h"
#include "daemon/archive/cube.h"
#include "daemon/archive/frame_files.h"
#include "daemon/archive/stored_calibration.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/util/worker.h"
#include "kernels/cpu/backend.h"

static const struct {
    /* One thread writes 2 GB/s, so these outrun a channel. More would slow its next ranking. */
    int max_writer_threads;
    /* A smaller burst is written before other threads have started. */
    size_t min_parallel_bytes;
} tuning = {.max_writer_threads = 3, .min_parallel_bytes = 512 * 1024};

/* One attempt to store one burst. */
typedef struct attempt {
    lk_store *store;
    lk_layout *layout; /* from `lk_store_open` */
    lk_placement placement;
    lk_journal_entry journal;
    lk_frame_files frames;
    lk_manifest *manifest;
    bool consistent; /* No file is left without its manifest; see `lk_journal_close`. */
    bool replaced;   /* `lk_journal_replace` has succeeded. */
} attempt;

bool lk_store_init(lk_store *self, const lk_output *output, const char *channel, lk_error *error)
{
    self->packing = output->packing;
    if (!lk_layout_init(&self->layout, output, channel, error) ||
        !lk_volumes_init(&self->volumes, &self->layout, error))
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

static void detect_root_change(lk_store *self, int fd)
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
    for (int i = 0; ok && i < self->volumes.count; i++)
        ok = lk_volume_open(&self->volumes.storage[i], &layout->opened, error);
    if (ok)
        detect_root_change(self, layout->opened.at[0].fd);
    else
        lk_store_close(layout);
    return ok;
}

void lk_store_close(lk_layout *layout)
{
    lk_open_folders_close(&layout->opened);
}

bool lk_store_recover(lk_store *self, lk_error *error)
{
    lk_layout layout;
    const bool ok =
        lk_store_open(self, &layout, error) && lk_journal_recover(&layout, &self->sink, error);
    lk_store_close(&layout);
    return ok;
}

/* Returns the folder that a frame goes to, or LK_FOLDERS if it gets no file. */
static lk_folder folder_of(const lk_burst *burst, int index)
{
    const lk_verdict verdict = burst->slots[index].verdict;
    if (verdict == LK_GOOD || verdict == LK_UNRANKED)
        return LK_GOOD_FOLDER;
    return verdict == LK_MISSING || burst->params.discard_bad ? LK_FOLDERS : LK_BAD_FOLDER;
}

bool lk_store_has_space(lk_store *self, const lk_burst *burst, lk_error *error)
{
    const lk_path *folders = self->layout.folders;
    lk_disk_space spaces[LK_BAD_FOLDER + 1];
    int64_t bytes[LK_FOLDERS + 1] = {0};
    if (!lk_volumes_check(&self->volumes, error))
        return false;
    for (lk_folder folder = 0; folder <= LK_BAD_FOLDER; folder++)
        if (!lk_disk_space_of(folders[folder].text, &spaces[folder]))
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

/* Gives each frame of the manifest its path, and lists the files to write. */
static bool plan_files(attempt *self, const lk_burst *burst)
{
    const lk_burst_address *address = &self->placement.address;
    lk_manifest *manifest = self->manifest;
    const lk_verdict in_cube = self->store->packing.cube ? lk_cube_verdict(manifest) : LK_VERDICTS;
    const char *cube_path = NULL;
    for (int i = 0; i < manifest->frame_count; i++) {
        lk_manifest_frame *frame = &manifest->frames[i];
        const lk_folder folder = folder_of(burst, i);
        const bool is_cube = frame->verdict == in_cube;
        if (folder == LK_FOLDERS) {
            frame->deleted = frame->verdict == LK_MISSING ? NULL : LK_DISCARDED;
        } else if (is_cube && cube_path) {
            frame->path = cube_path;
        } else {
            const lk_path path = is_cube ? lk_layout_cube(self->layout, address)
                                         : lk_layout_frame(self->layout, folder, address, i);
            if (!lk_manifest_set_string(manifest, &frame->path, path.text))
                return false;
            self->frames.files[self->frames.count++] = (lk_frame_file){frame, is_cube};
            cube_path = is_cube ? frame->path : cube_path;
        }
    }
    return true;
}

/* Copies what only the earlier manifest knows: its warnings, and the frames that were deleted. */
static bool inherit(lk_manifest *manifest, const lk_manifest *earlier)
{
    lk_warn_of_each(manifest->warnings, earlier->warnings);
    /* An LK_MATCH_SUPERSET burst has as many frames as the earlier manifest. */
    for (int i = 0; i < manifest->frame_count; i++) {
        lk_manifest_frame *frame = &manifest->frames[i];
        const lk_manifest_frame *old = &earlier->frames[i];
        manifest->added += frame->has_digest && !old->has_digest;
        if (frame->has_digest || !old->has_digest)
            continue;
        frame->verdict = old->verdict;
        frame->has_digest = true;
        frame->digest = old->digest;
        if (!lk_manifest_set_string(manifest, &frame->reason, old->reason) ||
            !lk_manifest_set_string(manifest, &frame->deleted, old->deleted))
            return false;
    }
    lk_manifest_recount(manifest);
    manifest->rankings = earlier->rankings + 1;
    manifest->counts_before = earlier->counts;
    return true;
}

/* Makes the manifest and the list of files. Fails only if out of memory. */
static bool plan(attempt *self, const lk_burst *burst)
{
    const lk_manifest *earlier = self->placement.earlier;
    self->manifest = lk_manifest_new(burst, self->layout->channel, self->placement.address.name);
    self->frames = (lk_frame_files){.burst = burst,
                                    .manifest = self->manifest,
                                    .opened = &self->layout->opened,
                                    .progress = &self->store->progress,
                                    .files = calloc(burst->count, sizeof(lk_frame_file)),
                                    .keep_part_names = earlier != NULL};
    if (!self->manifest || !self->frames.files)
        return false;
    self->manifest->revision = self->placement.revision;
    self->manifest->settings = lk_manifest_settings(&burst->params, self->store->packing);
    return self->manifest->settings && plan_files(self, burst) &&
           (!earlier || inherit(self->manifest, earlier));
}

static bool compress_and_write_frames(attempt *self, int threads, lk_error *error)
{
    lk_compressor compressor;
    lk_compressor_begin(&compressor, self->frames.burst, &self->store->gpu, threads);
    self->frames.compressor = &compressor;
    const bool ok = lk_frame_files_write(&self->frames, error);
    self->frames.compressor = NULL;
    if (compressor.attempt.reason.text[0])
        lk_warn(self->manifest->warnings, LK_COMPRESSION_FAILOVER ": %s",
                compressor.attempt.reason.text);
    lk_compressor_end(&compressor);
    return ok;
}

static bool write_frames(attempt *self, lk_error *error)
{
    const lk_packing *packing = &self->store->packing;
    lk_frame_files *frames = &self->frames;
    const int threads = lk_cpu_threads(packing->threads);
    const bool is_parallel =
        threads > 1 && frames->burst->received * lk_format_bytes(frames->burst->format) >=
                           tuning.min_parallel_bytes;
    if (is_parallel && !(frames->writers = lk_thread_pool_start(
                             LK_MIN(threads, tuning.max_writer_threads), error)))
        return false;
    const bool ok = packing->compressed ? compress_and_write_frames(self, threads, error)
                                        : lk_frame_files_write(frames, error);
    lk_thread_pool_stop(frames->writers);
    return ok;
}

static bool measure(void *context, lk_error *error)
{
    const attempt *self = context;
    (void)error;
    lk_manifest_measure_seeing(self->manifest, self->frames.burst);
    lk_manifest_describe_observation(self->manifest, self->frames.burst);
    return true;
}

/* The seeing and the light are measured on a thread of its own, while this one waits for the disk.
 */
static bool write_frames_and_measure(attempt *self, lk_error *error)
{
    lk_worker *worker = lk_worker_start("seeing", LK_WORKER_NORMAL, error);
    if (!worker)
        return measure(self, error) && write_frames(self, error);
    lk_worker_submit(worker, measure, self);
    const bool ok = write_frames(self, error);
    lk_worker_wait(worker, (lk_deadline){0}, error);
    lk_worker_stop(worker);
    return ok;
}

/* Checks that the burst's new files are at the paths that its manifest gives. */
static bool check_in_place(const attempt *self, lk_error *error)
{
    if (!lk_open_folders_check(&self->layout->opened, error))
        return false;
    for (int i = 0; i < self->frames.count; i++) {
        const char *path = self->frames.files[i].frame->path;
        if (!lk_exists(path))
            return lk_fail(error, "%s was moved or removed as it was stored", path);
    }
    return true;
}

static bool commit_new(attempt *self, const char *manifest_path, lk_error *error)
{
    lk_open_folders *in = &self->layout->opened;
    const lk_path day = lk_path_parent(manifest_path);
    if (!lk_make_folder_in(in, day.text, error) || !lk_open_folders_add(in, day.text, error) ||
        !lk_manifest_save(self->manifest, in, manifest_path, error))
        return false;
    if (check_in_place(self, error))
        return true;
    /* The manifest is durably removed first, so that no crash leaves it without its frames. */
    lk_unlink_in(in, manifest_path);
    self->consistent = lk_sync_folder_in(in, day.text, &(lk_error){0});
    return false;
}

/* Once the manifest's part file exists this cannot be undone: recovery would finish it. */
static bool commit_replacement(attempt *self, const char *manifest_path, lk_error *error)
{
    const lk_path part = lk_path_of("%s" LK_PART, manifest_path);
    self->replaced = lk_manifest_save(self->manifest, &self->layout->opened, part.text, error) &&
                     lk_journal_replace(&self->journal, error);
    return self->replaced && check_in_place(self, error);
}

static bool is_committed(const attempt *self, const char *manifest_path)
{
    const lk_open_folders *in = &self->layout->opened;
    return lk_exists_in(in, manifest_path) ||
           (self->placement.earlier &&
            lk_exists_in(in, lk_path_of("%s" LK_PART, manifest_path).text));
}

static bool write_backlog_and_manifest(attempt *self, const char *manifest_path, lk_error *error)
{
    lk_backlog *backlog = &self->store->backlog;
    const lk_open_folders *in = &self->layout->opened;
    const lk_burst_address *address = &self->placement.address;
    const unsigned stages = lk_manifest_has_good_frames(self->manifest) ? backlog->stages : 0;
    const bool ok =
        lk_backlog_begin(backlog, in, stages, address, error) &&
        (self->placement.earlier ? commit_replacement : commit_new)(self, manifest_path, error);
    lk_backlog_end(backlog, in, stages, address, ok || is_committed(self, manifest_path));
    return ok;
}

static bool commit(attempt *self, lk_error *error)
{
    const lk_burst_address *address = &self->placement.address;
    const lk_path path = lk_layout_manifest(self->layout, address, self->placement.revision);
    if (lk_journal_write(&self->journal, address, self->manifest, path.text,
                         self->placement.earlier, error) &&
        write_frames_and_measure(self, error) &&
        lk_open_folders_check(&self->layout->opened, error) &&
        lk_index_add(self->layout, self->frames.burst, self->manifest, address, error) &&
        write_backlog_and_manifest(self, path.text, error))
        return true;

    /* The pixels are still in memory, so their files can go, unless a manifest now names them. */
    const bool committed = is_committed(self, path.text);
    if (committed)
        self->store->unreported = *address;
    self->consistent = self->consistent && !committed && lk_frame_files_remove(&self->frames);
    return false;
}

static bool write_locked(attempt *self, const lk_burst *burst, lk_error *error)
{
    if (!lk_index_place(self->layout, burst, &self->placement, error))
        return false;
    if (self->placement.match == LK_MATCH_REPEAT) {
        self->manifest = lk_manifest_ref(self->placement.earlier);
        /* It is no repeat to the caller if the caller's last attempt committed it and failed. */
        self->manifest->repeat =
            !lk_burst_address_equal(&self->placement.address, &self->store->unreported);
        return check_in_place(self, error);
    }
    if (self->placement.match != LK_MATCH_SUPERSET && self->store->wanted.day[0])
        lk_index_place_at(self->layout, burst, &self->store->wanted, &self->placement);
    else if (self->placement.match == LK_MATCH_CONTINUATION)
        lk_index_place_as_new(self->layout, burst, &self->placement);
    return lk_stored_calibration_write(self->layout, burst, error) &&
           (plan(self, burst) ? commit(self, error) : lk_fail_memory(error));
}

lk_manifest *lk_store_write(lk_store *store, const lk_burst *burst, lk_error *error)
{
    lk_layout layout;
    attempt self = {.store = store, .layout = &layout, .consistent = true};
    const bool locked = lk_store_open(store, &layout, error) &&
                        lk_journal_open(&self.journal, &layout, burst->id, &store->sink, error);
    const bool ok = locked && write_locked(&self, burst, error);
    if (locked)
        lk_journal_close(&self.journal, self.consistent || self.replaced);
    lk_store_close(&layout);
    lk_manifest_unref(self.placement.earlier);
    free(self.frames.files);

    if (!ok) {
        lk_manifest_unref(self.manifest);
        return NULL;
    }
    store->wanted_bytes = 0;
    store->unreported = (lk_burst_address){0};
    return self.manifest;
}
