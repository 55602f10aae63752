#include "daemon/archive/cube.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>

#include "daemon/archive/frame_header.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/cube_cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/image_writer.h"
#include "daemon/formats/fits/wcs.h"

/* How much is handed to the disk, or waited for, between two signs of progress. */
enum { WRITEBACK_BYTES = 8 << 20 };

typedef struct plane {
    int index; /* of the frame in the burst */
    char time[LK_TIME_SIZE];
} plane;

typedef struct cube {
    const lk_burst *burst;
    lk_manifest *manifest;
    lk_compressor *compressor;
    _Atomic int64_t *progress;
    int fd;
    lk_verdict verdict;   /* of the frames in the cube */
    size_t bytes;         /* of the HDUs that are finished */
    size_t flushed_bytes; /* of the image, which the disk has been told to write */
    lk_shared_cards shared;
    int count;
    plane planes[];
} cube;

lk_verdict lk_cube_verdict(const lk_manifest *manifest)
{
    return lk_manifest_has_good_frames(manifest) ? LK_GOOD : LK_UNRANKED;
}

static lk_manifest_frame *frame_of(const cube *self, int number)
{
    return &self->manifest->frames[self->planes[number].index];
}

/* A plane's cards are built again for each use: a whole burst's could take a gigabyte as JSON. */
static json_t *cards_of(const cube *self, int number)
{
    ++*self->progress;
    return lk_frame_header_new(self->burst, frame_of(self, number), self->compressor != NULL,
                               self->manifest->warnings);
}

static int earliest_first(const void *left, const void *right)
{
    const plane *a = left, *b = right;
    const int order = strcmp(a->time, b->time);
    return order ? order : a->index - b->index;
}

/* The planes are in order of time if every frame has a time of day, and otherwise of index. */
static void list_planes(cube *self)
{
    const lk_burst *burst = self->burst;
    bool all_have_times = true;
    for (int i = 0; i < burst->count; i++) {
        if (burst->slots[i].verdict != self->verdict)
            continue;
        plane *next = &self->planes[self->count++];
        next->index = i;
        memcpy(next->time, burst->slots[i].time, sizeof next->time);
        if (!next->time[0] && burst->slots[i].cards) {
            json_t *cards = cards_of(self, self->count - 1);
            lk_fits_start_utc(cards, next->time);
            json_decref(cards);
        }
        all_have_times &= strchr(next->time, 'T') != NULL;
    }
    if (all_have_times)
        qsort(self->planes, self->count, sizeof(plane), earliest_first);
}

static bool collect_shared_cards(cube *self, lk_error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < self->count; i++) {
        json_t *cards = cards_of(self, i);
        frame_of(self, i)->plane = i;
        ok = cards ? lk_shared_cards_add(&self->shared, cards, error) : lk_fail_memory(error);
        json_decref(cards);
    }
    return ok;
}

static bool begin_image(const cube *self, lk_fits_image *image, lk_error *error)
{
    json_t *cards = lk_cards_complete_wcs(json_copy(self->shared.header), self->manifest->warnings);
    lk_cards_add_selection(cards, self->manifest, NULL);
    lk_cards_add(cards, "SELVERD", json_string(lk_verdict_names[self->verdict]), "verdict");
    const bool ok = cards ? lk_fits_image_begin(image, self->fd, self->burst->format, self->count,
                                                cards, self->compressor != NULL, error)
                          : lk_fail_memory(error);
    json_decref(cards);
    return ok;
}

/* Appends what one batch holds of the tiles that are not yet written. */
static bool add_tiles(const cube *self, lk_fits_image *image, lk_error *error)
{
    lk_compressor *compressor = self->compressor;
    const int per_frame = compressor->tiles_per_frame;
    const int64_t end = LK_MIN(image->tiles_done + compressor->capacity, image->tile_count);
    for (int64_t i = image->tiles_done; i < end; i++)
        lk_compressor_add(compressor, self->planes[i / per_frame].index, (int)(i % per_frame));
    lk_coded_tiles tiles;
    return lk_compressor_run(compressor, &tiles, error) &&
           lk_fits_image_add_tiles(image, tiles, error);
}

/* Call it after each addition to the image. */
static void start_writeback(cube *self, const lk_fits_image *image)
{
    if (image->writer.data_bytes - self->flushed_bytes >= WRITEBACK_BYTES) {
        sync_file_range(self->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
        self->flushed_bytes = image->writer.data_bytes;
    }
    ++*self->progress;
}

static bool write_image(cube *self, lk_error *error)
{
    lk_fits_image image;
    if (!begin_image(self, &image, error))
        return false;
    bool ok = true;
    for (int i = 0;
         ok && (self->compressor ? image.tiles_done < image.tile_count : i < self->count); i++) {
        ok = self->compressor
                 ? add_tiles(self, &image, error)
                 : lk_fits_image_add_plane(
                       &image, lk_burst_pixels(self->burst, self->planes[i].index), error);
        start_writeback(self, &image);
    }
    self->bytes = lk_fits_next_hdu_offset(&image.writer);
    return lk_fits_image_end(&image, ok, error);
}

static const lk_fits_column columns[] = {
    {"INDEX", "1J", "place in the burst, from 0"},
    {"TIME", "29A", "start of the exposure, if known"},
    {"SCORE", "1D", "higher is sharper; NaN for none"},
    {"RANK", "1J", "1 is the sharpest; 0 for none"},
};
enum { TIME_BYTES = LK_TIME_SIZE - 1, ROW_BYTES = 4 + TIME_BYTES + 8 + 4 };

static bool write_frame_table(cube *self, lk_error *error)
{
    lk_fits_writer table;
    lk_preamble preamble;
    lk_preamble_of_table(&preamble, columns, LK_LENGTH(columns),
                         (lk_table_size){ROW_BYTES, self->count, 0});
    lk_preamble_add_text(&preamble, "EXTNAME", LK_FRAMES_TABLE, "a row for each plane of the cube");
    if (!lk_fits_begin_hdu(&table, self->fd, self->bytes, &preamble, NULL, error))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < self->count; i++) {
        const plane *frame = &self->planes[i];
        const lk_slot *slot = &self->burst->slots[frame->index];
        uint64_t score;
        memcpy(&score, &(double){slot->rank ? slot->score : NAN}, sizeof score);
        char row[ROW_BYTES] = "", *at = lk_fits_put_integer(row, frame->index, 4);
        memcpy(at, frame->time, strlen(frame->time));
        at = lk_fits_put_integer(at + TIME_BYTES, score, 8);
        lk_fits_put_integer(at, slot->rank, 4);
        ok = lk_fits_put_bytes(&table, table.data_bytes, row, sizeof row, error);
    }
    self->bytes = lk_fits_next_hdu_offset(&table);
    return lk_fits_end(&table, ok, error);
}

static bool write_card_table(cube *self, lk_error *error)
{
    lk_fits_writer table;
    if (!lk_card_table_begin(&table, self->fd, self->bytes, error))
        return false;
    bool ok = true;
    for (int i = 0; ok && i < self->count; i++) {
        json_t *cards = cards_of(self, i);
        ok = cards ? lk_card_table_add(&table, &self->shared, i, cards, error)
                   : lk_fail_memory(error);
        json_decref(cards);
    }
    self->bytes = lk_fits_next_hdu_offset(&table);
    return lk_card_table_end(&table, ok, error);
}

/*
 * Waits in steps, since to the watchdog one fsync of gigabytes would look like a hang. The kernel
 * reports a write error only once, so one that is seen here would not be seen by fsync.
 */
static bool wait_for_disk(const cube *self, lk_error *error)
{
    const unsigned flags =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    for (size_t done = 0; done + WRITEBACK_BYTES < self->bytes; done += WRITEBACK_BYTES) {
        if (sync_file_range(self->fd, (off_t)done, WRITEBACK_BYTES, flags) != 0)
            return errno == ENOSYS || lk_fail_errno(error, "sync failed");
        ++*self->progress;
    }
    return true;
}

bool lk_cube_write(const lk_burst *burst, lk_manifest *manifest, int fd, lk_compressor *compressor,
                   _Atomic int64_t *progress, lk_error *error)
{
    cube *self = calloc(1, sizeof *self + burst->count * sizeof(plane));
    if (!self)
        return lk_fail_memory(error);
    *self = (cube){burst, manifest, compressor, progress, fd, .verdict = lk_cube_verdict(manifest)};
    list_planes(self);
    const bool ok = collect_shared_cards(self, error) && write_image(self, error) &&
                    write_frame_table(self, error) && write_card_table(self, error) &&
                    wait_for_disk(self, error);
    lk_shared_cards_free(&self->shared);
    free(self);
    return ok;
}
