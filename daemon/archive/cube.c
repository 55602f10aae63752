#include "daemon/archive/cube.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/archive/frame_header.h"
#include "daemon/formats/fits/cards.h"
#include "daemon/formats/fits/dates.h"
#include "daemon/formats/fits/image.h"
#include "daemon/formats/fits/planes.h"
#include "daemon/formats/fits/wcs.h"
#include "daemon/util/files.h"
#include "daemon/util/text.h"

/* How much is handed to the disk, or waited for, at a time. */
enum { STRETCH_BYTES = 8 << 20 };

typedef struct plane {
    int index;
    char time[LK_TIME_SIZE];
} plane;

typedef struct cube {
    const lk_frame_files *files;
    int fd;
    size_t bytes; /* of the HDUs that are finished */
    lk_shared_cards shared;
    int count;
    plane planes[];
} cube;

lk_verdict lk_cube_verdict(const lk_burst *burst)
{
    for (int i = 0; i < burst->count; i++)
        if (burst->slots[i].verdict == LK_GOOD)
            return LK_GOOD;
    return LK_UNRANKED;
}

int64_t lk_entry_plane(const json_t *entry)
{
    const json_t *number = json_object_get(entry, "plane");
    return json_is_integer(number) ? json_integer_value(number) : LK_NO_PLANE;
}

bool lk_stored_file_check(const lk_fits_reader *reader, lk_format format, int64_t number,
                          lk_error *error)
{
    const int64_t frames = lk_fits_frame_count(reader);
    if (!lk_format_equal(lk_fits_format(reader), format) || (number == LK_NO_PLANE && frames != 1))
        return lk_fail(error, "its shape or type is not the manifest's");
    if (number == LK_NO_PLANE)
        return true;
    if (number < 0 || number >= frames)
        return lk_fail(error, "it has no plane %" PRId64, number);
    return lk_fits_has_tables(reader) || lk_fail(error, "its tables are missing or cut short");
}

static json_t *entry_of(const cube *self, int number)
{
    return json_array_get(self->files->entries, self->planes[number].index);
}

/* They are made again for each use: a whole burst's could take a gigabyte as JSON. */
static json_t *cards_of(const cube *self, int number)
{
    const lk_frame_files *files = self->files;
    ++*files->steps;
    return lk_frame_header_new(files->burst, entry_of(self, number), files->workers != NULL,
                               files->warnings);
}

static int earliest_first(const void *left, const void *right)
{
    const plane *a = left, *b = right;
    const int order = strcmp(a->time, b->time);
    return order ? order : a->index - b->index;
}

/* By their indices, unless every one has a time of day. */
static void list_planes(cube *self)
{
    const lk_burst *burst = self->files->burst;
    const lk_verdict verdict = lk_cube_verdict(burst);
    bool timed = true;
    for (int i = 0; i < burst->count; i++) {
        if (burst->slots[i].verdict != verdict)
            continue;
        plane *next = &self->planes[self->count++];
        next->index = i;
        memcpy(next->time, burst->slots[i].time, sizeof next->time);
        if (!next->time[0] && burst->slots[i].cards) {
            json_t *cards = cards_of(self, self->count - 1);
            lk_fits_start_utc(cards, next->time);
            json_decref(cards);
        }
        timed &= strchr(next->time, 'T') != NULL;
    }
    if (timed)
        qsort(self->planes, self->count, sizeof(plane), earliest_first);
}

static bool meet_planes(cube *self, lk_error *error)
{
    bool ok = true;
    for (int i = 0; ok && i < self->count; i++) {
        json_t *cards = cards_of(self, i);
        ok = cards && json_object_set_new(entry_of(self, i), "plane", json_integer(i)) == 0
                 ? lk_shared_cards_meet(&self->shared, cards, error)
                 : lk_fail_memory(error);
        json_decref(cards);
    }
    return ok;
}

static bool begin_image(const cube *self, lk_fits_image *image, lk_error *error)
{
    const lk_burst *burst = self->files->burst;
    json_t *cards = lk_wcs_complete(json_copy(self->shared.header), self->files->warnings);
    lk_cards_add_selection(cards, burst->id, lk_metric_names[burst->params.scoring.metric], NULL);
    lk_cards_add(cards, "SELVERD", json_string(lk_verdict_names[lk_cube_verdict(burst)]),
                 "verdict");
    const bool ok = cards ? lk_fits_image_begin(image, self->fd, burst->format, self->count, cards,
                                                self->files->workers, error)
                          : lk_fail_memory(error);
    json_decref(cards);
    return ok;
}

static bool write_image(cube *self, lk_error *error)
{
    lk_fits_image image;
    if (!begin_image(self, &image, error))
        return false;
    bool ok = true;
    size_t handed = 0;
    for (int i = 0; ok && i < self->count; i++) {
        ok = lk_fits_image_add_plane(
            &image, lk_burst_pixels(self->files->burst, self->planes[i].index), error);
        if (image.writer.data_bytes - handed >= STRETCH_BYTES) {
            sync_file_range(self->fd, 0, 0, SYNC_FILE_RANGE_WRITE);
            handed = image.writer.data_bytes;
        }
        ++*self->files->steps;
    }
    self->bytes = lk_fits_end_of(&image.writer);
    return lk_fits_image_end(&image, ok, error);
}

static const lk_fits_column columns[] = {
    {"INDEX", "1J", "place in the burst, from 0"},
    {"TIME", "29A", "start of the exposure, if known"},
    {"SCORE", "1D", "higher is sharper; NaN for none"},
    {"RANK", "1J", "1 is the sharpest; 0 for none"},
};
enum { TIME_BYTES = LK_TIME_SIZE - 1, ROW_BYTES = 4 + TIME_BYTES + 8 + 4 };

static void put_row(char *at, const plane *frame, const lk_slot *slot)
{
    uint64_t score;
    memcpy(&score, &(double){slot->rank ? slot->score : NAN}, sizeof score);
    at = lk_fits_put_word(at, frame->index, 4);
    memcpy(at, frame->time, strlen(frame->time));
    at = lk_fits_put_word(at + TIME_BYTES, score, 8);
    lk_fits_put_word(at, slot->rank, 4);
}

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
        char row[ROW_BYTES] = "";
        put_row(row, &self->planes[i], &self->files->burst->slots[self->planes[i].index]);
        ok = lk_fits_put_bytes(&table, table.data_bytes, row, sizeof row, error);
    }
    self->bytes = lk_fits_end_of(&table);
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
    self->bytes = lk_fits_end_of(&table);
    return lk_card_table_end(&table, ok, error);
}

/*
 * To the watchdog, one fsync of gigabytes would look like a hang. A fault that is reported here
 * is not reported to fsync again.
 */
static bool wait_for_disk(const cube *self, lk_error *error)
{
    const unsigned flags =
        SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
    for (size_t done = 0; done + STRETCH_BYTES < self->bytes; done += STRETCH_BYTES) {
        if (sync_file_range(self->fd, (off_t)done, STRETCH_BYTES, flags) != 0)
            return errno == ENOSYS || lk_fail_errno(error, "sync failed");
        ++*self->files->steps;
    }
    return true;
}

bool lk_cube_write(const lk_frame_files *files, int fd, lk_error *error)
{
    cube *self = calloc(1, sizeof *self + files->burst->count * sizeof(plane));
    if (!self)
        return lk_fail_memory(error);
    self->files = files;
    self->fd = fd;
    list_planes(self);
    const bool ok = meet_planes(self, error) && write_image(self, error) &&
                    write_frame_table(self, error) && write_card_table(self, error) &&
                    wait_for_disk(self, error);
    lk_shared_cards_free(&self->shared);
    free(self);
    return ok;
}

/* The quick test, which an uncompressed frame passes: its header ends just where its pixels begin.
 */
static bool ends_with_pixels(int fd, off_t size, lk_format format)
{
    const off_t blocks = ((off_t)lk_format_bytes(format) + LK_FITS_BLOCK - 1) / LK_FITS_BLOCK;
    char block[LK_FITS_BLOCK], end[LK_FITS_CARD + 1];
    snprintf(end, sizeof end, "%-*s", LK_FITS_CARD, "END");
    return pread(fd, block, sizeof block, size - (blocks + 1) * LK_FITS_BLOCK) == sizeof block &&
           memmem(block, sizeof block, end, LK_FITS_CARD);
}

bool lk_stored_file_is_whole(const lk_open_folders *in, const json_t *entry, lk_format format)
{
    const char *path = lk_json_string_at(entry, "path");
    struct stat about;
    const int fd = lk_open_in(in, path, O_RDONLY | O_NONBLOCK);
    if (fd < 0)
        return errno != ENOENT && errno != ENOTDIR; /* it is not known to be lost */
    const bool in_blocks = fstat(fd, &about) == 0 && about.st_size % LK_FITS_BLOCK == 0;
    const bool is_plain = in_blocks && lk_entry_plane(entry) == LK_NO_PLANE &&
                          ends_with_pixels(fd, about.st_size, format);
    close(fd);
    if (!in_blocks || is_plain)
        return is_plain;
    lk_error ignored;
    lk_fits_reader *reader = lk_fits_open(lk_path_through(in, path).text, &ignored);
    const bool whole = reader && !lk_fits_damage(reader) &&
                       lk_stored_file_check(reader, format, lk_entry_plane(entry), &ignored);
    lk_fits_close(reader);
    return whole;
}
