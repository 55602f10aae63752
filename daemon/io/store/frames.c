#include "daemon/io/store/frames.h"

#include <fcntl.h>
#include <unistd.h>

#include "daemon/io/files.h"
#include "daemon/io/fits/cards.h"
#include "daemon/io/fits/writer.h"
#include "daemon/io/text.h"

/* Files that are open at once, waiting to be synced together. */
enum { BATCH = 100 };

static const char *path_of(const lk_frame_files *self, int i)
{
    return lk_json_string_at(self->at[i].entry, "path");
}

static lk_path part_of(const lk_frame_files *self, int i)
{
    return lk_path_of("%s" LK_PART, path_of(self, i));
}

void lk_cards_add_selection(json_t *cards, const char *burst, const char *metric,
                            const json_t *entry)
{
    lk_cards_add(cards, "BURST", json_string(burst), "");
    lk_cards_add(cards, "FRAMEIDX", json_incref(json_object_get(entry, "index")),
                 "place in the burst, from 0");
    lk_cards_add(cards, "SELMETR", json_string(metric), "sharpness metric");
    lk_cards_add(cards, "SELSCORE", json_incref(json_object_get(entry, "score")),
                 "higher is sharper");
    lk_cards_add(cards, "SELRANK", json_incref(json_object_get(entry, "rank")),
                 "1 is the sharpest");
    lk_cards_add(cards, "SELVERD", json_incref(json_object_get(entry, "verdict")), "verdict");
}

static json_t *make_cards(const lk_burst *burst, const lk_frame_file *file, json_t *warnings)
{
    const lk_slot *slot = &burst->slots[file->index];
    json_t *given = slot->cards ? json_loads(slot->cards, JSON_DECODE_ANY, NULL) : NULL;
    json_t *cards = lk_cards_clean(given, warnings);
    json_decref(given);
    if (slot->cards_dropped)
        lk_warn(warnings, "some frames' cards were left out: the channel held 128 MiB of them");

    if (slot->time[0] && !json_object_get(cards, "DATE-OBS"))
        lk_cards_add(cards, "DATE-OBS", json_string(slot->time), "start of the exposure, UTC");
    lk_cards_add_selection(cards, burst->id, lk_metric_names[burst->rules.recipe.metric],
                           file->entry);
    return cards;
}

static bool write_one(const lk_frame_files *self, const lk_frame_file *file, int fd,
                      lk_error *error)
{
    json_t *cards = make_cards(self->burst, file, self->warnings);
    lk_fits_writer writer;
    const bool ok =
        (cards || lk_fail_memory(error)) &&
        lk_fits_begin(&writer, fd, self->burst->format, 0, cards, error) &&
        lk_fits_end(&writer,
                    lk_fits_add_plane(&writer, lk_burst_pixels(self->burst, file->index), error),
                    error);
    json_decref(cards);
    /* The disk works on this file while the next is encoded, and leaves fsync little to wait for.
     */
    sync_file_range(fd, 0, 0, SYNC_FILE_RANGE_WRITE);
    return ok;
}

static bool write_batch(lk_frame_files *self, lk_error *error)
{
    const int first = self->created, end = LK_MIN(first + BATCH, self->count);
    int fds[BATCH];
    bool ok = true;
    for (int i = first; ok && i < end; i++) {
        if (!lk_make_folder(lk_path_parent(path_of(self, i)).text, error))
            ok = false;
        else if ((fds[i - first] = open(part_of(self, i).text,
                                        O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) < 0)
            ok = lk_fail_errno(error, "cannot create %s", part_of(self, i).text);
        else if (!write_one(self, &self->at[self->created++], fds[i - first], error))
            ok = lk_fail_prefix(error, "cannot write %s", path_of(self, i));
        ++*self->steps;
    }
    for (int i = first; i < self->created; i++) {
        ok = ok && (fsync(fds[i - first]) == 0 ||
                    lk_fail_errno(error, "cannot sync %s", path_of(self, i)));
        close(fds[i - first]);
        ++*self->steps;
    }
    return ok;
}

/* A burst's files lie in at most two folders. */
static bool sync_folders(const lk_frame_files *self, lk_error *error)
{
    const lk_path first = lk_path_parent(path_of(self, 0));
    for (int i = 1; i < self->count; i++) {
        const lk_path other = lk_path_parent(path_of(self, i));
        if (strcmp(other.text, first.text) != 0)
            return lk_sync_folder(first.text, error) && lk_sync_folder(other.text, error);
    }
    return lk_sync_folder(first.text, error);
}

bool lk_frame_files_write(lk_frame_files *self, lk_error *error)
{
    while (self->created < self->count) {
        if (!write_batch(self, error))
            return false;
        for (; self->named < self->created; self->named++)
            if (!lk_rename_new(part_of(self, self->named).text, path_of(self, self->named), error))
                return false;
    }
    return self->count == 0 || sync_folders(self, error);
}

bool lk_frame_files_remove(lk_frame_files *self)
{
    bool gone = true;
    for (int i = 0; i < self->created; i++)
        gone &= unlink(i < self->named ? path_of(self, i) : part_of(self, i).text) == 0;
    for (int i = 0; i < self->count; i++)
        rmdir(lk_path_parent(path_of(self, i)).text); /* only if that left it empty */
    return gone;
}
