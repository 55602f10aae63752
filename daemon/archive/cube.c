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

/* The planes' cards are built in parallel, so many by each of so many tasks at a time. */
enum { PLANES_PER_TASK = 32, TASKS = 6 };

typedef struct plane {
    int index; /* of the frame in the burst */
    char time[LK_TIME_SIZE];
} plane;

typedef struct cube {
    const lk_burst *burst;
    lk_manifest *manifest;
    lk_compressor *compressor;
    lk_thread_pool *pool;
    _Atomic int64_t *progress;
    int fd;
    lk_verdict verdict;   /* of the frames in the cube */
    size_t bytes;         /* of the HDUs that are finished */
    size_t flushed_bytes; /* of the image, which the disk has been told to write */
    lk_shared_cards shared;
    lk_fits_writer card_table;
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
static json_t *cards_of(const cube *self, int number, json_t *warnings)
{
    ++*self->progress;
    return lk_frame_header_new(self->burst, frame_of(self, number), self->compressor != NULL,
                               warnings);
}

typedef struct card_task {
    const cube *cube;
    int first, count; /* of its planes */
    json_t *cards[PLANES_PER_TASK], *warnings;
} card_task;

static void build_cards(void *tasks, int index, void *scratch)
{
    card_task *task = (card_task *)tasks + index;
    (void)scratch;
    task->warnings = json_array();
    for (int i = 0; i < task->count; i++)
        task->cards[i] = cards_of(task->cube, task->first + i, task->warnings);
}

/* Borrows the `cards` of plane `number`, and may change them. */
typedef bool plane_visitor(cube *self, int number, json_t *cards, lk_error *error);

/* Calls `visit` for each plane in order, on this thread, until it fails. */
static bool visit_planes(cube *self, plane_visitor *visit, lk_error *error)
{
    bool ok = true;
    for (int next = 0; ok && next < self->count;) {
        card_task tasks[TASKS];
        int count = 0;
        for (; count < (self->pool ? TASKS : 1) && next < self->count; next += tasks[count++].count)
            tasks[count] =
                (card_task){self, next, .count = LK_MIN(self->count - next, PLANES_PER_TASK)};
        if (self->pool)
            lk_thread_pool_parallel_for(self->pool, build_cards, tasks, count);
        else
            build_cards(tasks, 0, NULL);
        for (const card_task *task = tasks; task < tasks + count; task++) {
            lk_warn_of_each(self->manifest->warnings, task->warnings);
            json_decref(task->warnings);
            for (int i = 0; i < task->count; i++) {
                ok = ok && (task->cards[i] ? visit(self, task->first + i, task->cards[i], error)
                                           : lk_fail_memory(error));
                json_decref(task->cards[i]);
            }
        }
    }
    return ok;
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
            json_t *cards = cards_of(self, self->count - 1, NULL);
            lk_fits_start_utc(cards, next->time);
            json_decref(cards);
        }
        all_have_times &= strchr(next->time, 'T') != NULL;
    }
    if (all_have_times)
        qsort(self->planes, self->count, sizeof(plane), earliest_first);
}

static bool add_to_shared_cards(cube *self, int number, json_t *cards, lk_error *error)
{
    frame_of(self, number)->plane = number;
    return lk_shared_cards_add(&self->shared, cards, error);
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

/* Call it after each addition to the image. */
static void start_writeback(cube *self, const lk_fits_image *image)
{
    if (image->writer.data_bytes - self->flushed_bytes >= WRITEBACK_BYTES) {
        sync_file_range(self->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
        self->flushed_bytes = image->writer.data_bytes;
    }
    ++*self->progress;
}

static bool add_planes(cube *self, lk_fits_image *image, lk_error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < self->count; i++) {
        const int index = self->planes[i].index;
        ok = lk_burst_load_frame(self->burst, index, error) &&
             lk_fits_image_add_plane(image, lk_burst_pixels(self->burst, index), error);
        start_writeback(self, image);
    }
    return ok;
}

static bool add_tiles(cube *self, lk_fits_image *image, lk_error *error)
{
    lk_compressor *compressor = self->compressor;
    const int per_frame = compressor->tiles_per_frame;
    bool ok = true;
    while (ok && image->tiles_done < image->tile_count) {
        const int64_t end = LK_MIN(image->tiles_done + compressor->capacity, image->tile_count);
        for (int64_t i = image->tiles_done; i < end; i++)
            lk_compressor_add(compressor, self->planes[i / per_frame].index, (int)(i % per_frame));
        lk_coded_tiles tiles;
        ok = lk_compressor_run(compressor, &tiles, error) &&
             lk_fits_image_add_tiles(image, tiles, error);
        start_writeback(self, image);
    }
    return ok;
}

static bool write_image(cube *self, lk_error *error)
{
    lk_fits_image image;
    if (!begin_image(self, &image, error))
        return false;
    const bool ok = (self->compressor ? add_tiles : add_planes)(self, &image, error);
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

static bool add_to_card_table(cube *self, int number, json_t *cards, lk_error *error)
{
    return lk_card_table_add(&self->card_table, &self->shared, number, cards, error);
}

static bool write_card_table(cube *self, lk_error *error)
{
    if (!lk_card_table_begin(&self->card_table, self->fd, self->bytes, error))
        return false;
    const bool ok = visit_planes(self, add_to_card_table, error);
    self->bytes = lk_fits_next_hdu_offset(&self->card_table);
    return lk_card_table_end(&self->card_table, ok, error);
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
                   lk_thread_pool *pool, _Atomic int64_t *progress, lk_error *error)
{
    cube *self = calloc(1, sizeof *self + burst->count * sizeof(plane));
    if (!self)
        return lk_fail_memory(error);
    *self = (cube){
        burst, manifest, compressor, pool, progress, fd, .verdict = lk_cube_verdict(manifest)};
    list_planes(self);
    const bool ok = visit_planes(self, add_to_shared_cards, error) && write_image(self, error) &&
                    write_frame_table(self, error) && write_card_table(self, error) &&
                    wait_for_disk(self, error);
    lk_shared_cards_free(&self->shared);
    free(self);
    return ok;
}
