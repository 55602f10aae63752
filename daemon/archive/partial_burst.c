#include "daemon/archive/partial_burst.h"

#include <stdlib.h>

#include "daemon/archive/frame_header.h"
#include "daemon/archive/stored_file.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/formats/frame_cards.h"
#include "daemon/util/log.h"
#include "daemon/util/text.h"

typedef struct read_job {
    lk_partial_burst *found;
    const lk_burst *rest;
    lk_store *store;
    const lk_layout *layout; /* from `lk_store_open` */
    const lk_manifest *manifest;
    lk_fits_reader *reader; /* It stays open for all the frames of a cube. */
    const char *reader_path;
} read_job;

static void set_setup(const read_job *self, int index, const json_t *cards)
{
    const lk_setup_reader reader = lk_setup_reader_of_cards(cards);
    self->found->setups[index] = reader.read(reader.source, &self->rest->params.group_by);
}

/* Removes the SOLARNET selection step, which storing the frame again will add back. */
static bool read_cards(const read_job *self, const lk_manifest_frame *entry, lk_frame *frame,
                       lk_error *error)
{
    json_t *cards = json_loads(frame->cards, 0, NULL);
    if (entry->verdict == LK_GOOD || lk_manifest_frame_is_bad(entry))
        lk_solarnet_remove_step(cards);
    set_setup(self, frame->index, cards);
    frame->setup = lk_setup_reader_of(&self->found->setups[frame->index]);
    frame->cards = json_dumps(cards, JSON_COMPACT);
    json_decref(cards);
    return frame->cards || lk_fail_memory(error);
}

static bool read_frame(read_job *self, const lk_manifest_frame *entry, lk_error *error)
{
    if (!lk_text_equal(entry->path, self->reader_path)) {
        lk_fits_close(self->reader);
        self->reader =
            lk_fits_open(lk_path_via_proc(&self->layout->opened, entry->path).text, error);
        self->reader_path = entry->path;
    }
    lk_frame frame = {.format = self->rest->format, .index = entry->index};
    void *pixels = lk_burst_pixels(self->rest, entry->index);
    if (!self->reader || !lk_stored_file_read(self->reader, entry, pixels, &frame, error))
        return false;
    if (!self->manifest->time) /* The frame came without a time, and only its cards have a date. */
        frame.time[0] = '\0';
    if (!read_cards(self, entry, &frame, error))
        return false;
    self->found->at[self->found->count++] = frame;
    return true;
}

/*
 * Takes the setup of a frame that is not stored yet from the header that it would get. Storing adds
 * cards and escapes text, and that must not put the stored and the new frames in different groups.
 */
static void set_setup_as_if_stored(const read_job *self, int index)
{
    json_t *warnings = json_array();
    json_t *cards =
        lk_frame_header_new(self->rest, &(lk_manifest_frame){.index = index}, false, warnings);
    set_setup(self, index, cards);
    json_decref(cards);
    json_decref(warnings);
}

static bool read_frames(read_job *self, lk_error *error)
{
    lk_partial_burst *found = self->found;
    found->burst_length = self->manifest->frame_count;
    found->keep_all = self->manifest->keep_all;
    found->at = calloc(found->burst_length, sizeof *found->at);
    found->setups = calloc(found->burst_length, sizeof *found->setups);
    if (!found->at || !found->setups)
        return lk_fail_memory(error);

    for (int i = 0; i < found->burst_length; i++) {
        self->store->progress++;
        const lk_manifest_frame *entry = &self->manifest->frames[i];
        if (self->rest->slots[i].verdict != LK_MISSING)
            set_setup_as_if_stored(self, i);
        else if (entry->path && !read_frame(self, entry, error))
            return lk_fail_prefix(error, "%s", entry->path);
    }
    return true;
}

static bool read_if_continued(lk_partial_burst *self, lk_store *store, const lk_layout *layout,
                              const lk_burst *rest, lk_error *error)
{
    lk_placement placement;
    bool ok = lk_index_place(layout, rest, &placement, error);
    read_job job = {self, rest, store, layout, .manifest = placement.earlier};
    lk_error read_error;
    if (ok && placement.match == LK_MATCH_CONTINUATION && !read_frames(&job, &read_error)) {
        lk_partial_burst_free(self);
        ok = lk_open_folders_check(&layout->opened, error);
        if (ok)
            lk_log(LK_WARNING, "%s: the rest of burst %s is ranked by itself: %s", layout->channel,
                   placement.address.name, read_error.text);
    }
    lk_fits_close(job.reader);
    lk_manifest_unref(placement.earlier);
    return ok;
}

bool lk_partial_burst_read(lk_partial_burst *self, lk_store *store, const lk_burst *rest,
                           lk_error *error)
{
    lk_layout layout;
    lk_journal_entry lock;
    *self = (lk_partial_burst){0};
    bool ok = lk_store_open(store, &layout, error) &&
              lk_journal_open(&lock, &layout, rest->id, &store->sink, error);
    if (ok) {
        ok = read_if_continued(self, store, &layout, rest, error);
        lk_journal_close(&lock, true);
    }
    lk_store_close(&layout);
    return ok;
}

void lk_partial_burst_free(lk_partial_burst *self)
{
    for (int i = 0; i < self->count; i++)
        free((char *)self->at[i].cards);
    free(self->at);
    free(self->setups);
    *self = (lk_partial_burst){0};
}
