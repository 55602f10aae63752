#include "daemon/archive/stored_frames.h"

#include <stdlib.h>
#include <time.h>

#include "daemon/archive/cube.h"
#include "daemon/archive/stored_file.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/solarnet.h"
#include "daemon/formats/frame_cards.h"

bool lk_stored_frames_open(lk_stored_frames *self, const lk_stored_burst *burst, lk_error *error)
{
    lk_stored_frames_close(self);
    return (self->manifest = lk_stored_burst_read(burst, error)) != NULL;
}

void lk_stored_frames_close(lk_stored_frames *self)
{
    lk_fits_close(self->reader);
    lk_manifest_unref(self->manifest);
    json_decref(self->cards);
    free(self->cards_text);
    *self = (lk_stored_frames){.keeps_selection_step = self->keeps_selection_step};
}

static bool open_file(lk_stored_frames *self, const lk_manifest_frame *entry, lk_error *error)
{
    if (!self->reader || !lk_text_equal(entry->path, self->reader_path)) {
        lk_fits_close(self->reader);
        self->reader = lk_fits_open(entry->path, error);
        self->reader_path = entry->path;
    }
    return self->reader &&
           lk_stored_file_check(self->reader, self->manifest->format, entry->plane, error);
}

static bool read_cards(lk_stored_frames *self, const lk_manifest_frame *entry, lk_error *error)
{
    json_decref(self->cards);
    if (!(self->cards = lk_fits_cards(self->reader, LK_MAX(entry->plane, 0), error)))
        return false;
    if (!self->keeps_selection_step && entry->verdict != LK_UNRANKED)
        lk_solarnet_remove_step(self->cards);
    free(self->cards_text);
    return (self->cards_text = json_dumps(self->cards, JSON_COMPACT)) || lk_fail_memory(error);
}

static lk_setup read_setup_of_header(const void *cards, const lk_card_names *names)
{
    return lk_setup_of_header(cards, names);
}

static void describe(const lk_stored_frames *self, const lk_manifest_frame *entry, lk_frame *frame)
{
    const lk_manifest *manifest = self->manifest;
    frame->pixel_layout = lk_fits_images(self->reader)->pixel_layout;
    frame->pixel_layout.bayer |= manifest->bayer;
    frame->kind = manifest->kind == LK_KINDS ? LK_OTHER : manifest->kind;
    snprintf(frame->burst, sizeof frame->burst, "%s", manifest->id);
    frame->index = entry->index;
    frame->count = manifest->frame_count;
    frame->run = manifest->run;
    frame->arrival_s = time(NULL);
    frame->cards = self->cards_text;
    frame->source = entry->path;
    /* A sender may leave out a card that has not changed, but an input file's header is complete.
     */
    frame->setup = strcmp(manifest->channel, LK_FILES_CHANNEL) == 0
                       ? (lk_setup_reader){read_setup_of_header, self->cards}
                       : lk_setup_reader_of_cards(self->cards);
    frame->time[0] = '\0';
    if (manifest->time) /* Otherwise the frames came without a time, whatever their cards say. */
        lk_fits_start_utc(self->cards, frame->time);
}

bool lk_stored_frames_read(lk_stored_frames *self, int index, void *pixels, lk_frame *frame,
                           lk_error *error)
{
    const lk_manifest_frame *entry = &self->manifest->frames[index];
    *frame = (lk_frame){.format = self->manifest->format};
    if (open_file(self, entry, error) && read_cards(self, entry, error) &&
        (!pixels || lk_stored_file_read(self->reader, entry, pixels, frame, error))) {
        describe(self, entry, frame);
        return true;
    }
    if (entry->plane != LK_NO_PLANE)
        lk_error_prefix(error, "frame %d", index);
    return lk_fail_prefix(error, "%s", entry->path);
}

bool lk_kept_frames_next(const lk_manifest *manifest, lk_kept_frames *kept)
{
    const lk_verdict verdict = lk_cube_verdict(manifest);
    const bool has_groups = manifest->group_count > 0;
    kept->group = kept->count > 0 ? kept->group + 1 : has_groups ? 0 : LK_NO_GROUP;
    for (kept->count = 0; kept->group < manifest->group_count; kept->group++) {
        for (int i = 0; i < manifest->frame_count; i++) {
            const lk_manifest_frame *frame = &manifest->frames[i];
            if (frame->verdict == verdict && (!has_groups || frame->group == kept->group))
                kept->indices[kept->count++] = i;
        }
        if (kept->count > 0)
            return true;
    }
    return false;
}
