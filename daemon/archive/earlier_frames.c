#include "daemon/archive/earlier_frames.h"

#include <stdlib.h>

#include "daemon/archive/cube.h"
#include "daemon/archive/frame_header.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/formats/setup_cards.h"
#include "daemon/protocol/event.h"
#include "daemon/util/digest.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

typedef struct reading {
    lk_earlier_frames *found;
    const lk_burst *rest;
    lk_store *store;
    const lk_layout *layout; /* open */
    const json_t *manifest;
    lk_fits_reader *reader; /* which serves all the frames of a cube */
    const char *reader_path;
} reading;

static void note_setup(const reading *self, int index, const json_t *cards)
{
    const lk_setup_reader reader = lk_setup_reader_of_cards(cards);
    self->found->setups[index] = reader.read(reader.source, &self->rest->params.group_by);
}

/* Without the step of selection that storing it added, and is about to add again. */
static bool read_cards(const reading *self, const json_t *entry, lk_frame *frame, lk_error *error)
{
    json_t *cards = json_loads(frame->cards, 0, NULL);
    if (lk_entry_is_good(entry) || lk_entry_is_bad(entry))
        lk_solarnet_remove_step(cards);
    note_setup(self, frame->index, cards);
    frame->setup = lk_setup_reader_of(&self->found->setups[frame->index]);
    frame->cards = json_dumps(cards, JSON_COMPACT);
    json_decref(cards);
    return frame->cards || lk_fail_memory(error);
}

static bool read_frame(reading *self, int index, const json_t *entry, lk_error *error)
{
    const char *path = lk_json_string_at(entry, "path");
    if (!lk_text_equal(path, self->reader_path)) {
        lk_fits_close(self->reader);
        self->reader = lk_fits_open(lk_path_through(&self->layout->opened, path).text, error);
        self->reader_path = path;
    }
    const int64_t plane = lk_entry_plane(entry);
    lk_frame frame = {.format = self->rest->format, .index = index};
    char digest[LK_DIGEST_TEXT_SIZE];
    if (!self->reader || !lk_stored_file_check(self->reader, frame.format, plane, error) ||
        !lk_fits_read(self->reader, LK_MAX(plane, 0), lk_burst_pixels(self->rest, index), &frame,
                      error))
        return false;
    if (strcmp(lk_digest_text(frame.digest, digest), lk_json_string_at(entry, "digest")) != 0)
        return lk_fail(error, "its pixels do not give the manifest's digest");
    if (!*lk_json_string_at(self->manifest, "time")) /* only its cards had a date */
        frame.time[0] = '\0';
    if (!read_cards(self, entry, &frame, error))
        return false;
    self->found->at[self->found->count++] = frame;
    return true;
}

/* Storing a frame adds cards and escapes text, which must not put the two parts in two groups. */
static void note_setup_as_stored(const reading *self, int index)
{
    json_t *entry = json_pack("{s:i}", "index", index), *warnings = json_array();
    json_t *cards = lk_frame_header_new(self->rest, entry, false, warnings);
    note_setup(self, index, cards);
    json_decref(cards);
    json_decref(warnings);
    json_decref(entry);
}

static bool read_frames(reading *self, lk_error *error)
{
    lk_earlier_frames *found = self->found;
    const json_t *entries = json_object_get(self->manifest, "frames");
    found->burst_length = (int)json_array_size(entries);
    found->keep_all = json_is_true(json_object_get(self->manifest, "keep_all"));
    found->at = calloc(found->burst_length, sizeof *found->at);
    found->setups = calloc(found->burst_length, sizeof *found->setups);
    if (!found->at || !found->setups)
        return lk_fail_memory(error);

    for (int i = 0; i < found->burst_length; i++) {
        self->store->steps++;
        const json_t *entry = json_array_get(entries, i);
        const char *path = lk_json_string_at(entry, "path");
        if (self->rest->slots[i].verdict != LK_MISSING)
            note_setup_as_stored(self, i);
        else if (*path && !read_frame(self, i, entry, error))
            return lk_fail_prefix(error, "%s", path);
    }
    return true;
}

static bool read_if_rest(lk_earlier_frames *self, lk_store *store, const lk_layout *layout,
                         const lk_burst *rest, lk_error *error)
{
    lk_placement placement;
    bool ok = lk_index_place(layout, rest, &placement, error);
    reading job = {self, rest, store, layout, .manifest = placement.earlier};
    lk_error damage;
    if (ok && placement.novelty == LK_REST && !read_frames(&job, &damage)) {
        lk_earlier_frames_free(self);
        ok = lk_open_folders_check(&layout->opened, error);
        if (ok)
            lk_log(LK_WARNING, "%s: the rest of burst %s is ranked by itself: %s", layout->channel,
                   placement.address.name, damage.text);
    }
    lk_fits_close(job.reader);
    json_decref(placement.earlier);
    return ok;
}

bool lk_earlier_frames_read(lk_earlier_frames *self, lk_store *store, const lk_burst *rest,
                            json_t *reports, lk_error *error)
{
    lk_layout layout;
    lk_journal_entry lock;
    *self = (lk_earlier_frames){0};
    if (!lk_store_open(store, &layout, error))
        return false;
    bool ok = lk_store_lock(store, &lock, &layout, rest->id, reports, error);
    if (ok) {
        ok = read_if_rest(self, store, &layout, rest, error);
        lk_journal_close(&lock, true);
    }
    lk_store_close(&layout);
    return ok;
}

void lk_earlier_frames_free(lk_earlier_frames *self)
{
    for (int i = 0; i < self->count; i++)
        free((char *)self->at[i].cards);
    free(self->at);
    free(self->setups);
    *self = (lk_earlier_frames){0};
}
