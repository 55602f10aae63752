#include "daemon/archive/spool.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/formats/frame_cards.h"
#include "daemon/util/digest.h"
#include "daemon/util/text.h"

static const char folder_name[] = "spool";

static lk_path path_of(const lk_layout *layout, uint64_t number)
{
    return lk_path_of("%s/%" PRIu64, lk_layout_record(layout, folder_name).text, number);
}

/* On failure this returns NULL and leaves errno set. */
static FILE *open_stream(const lk_layout *layout, uint64_t number, int flags, const char *mode)
{
    const int fd = lk_open_in(&layout->opened, path_of(layout, number).text, flags);
    FILE *file = fd < 0 ? NULL : fdopen(fd, mode);
    if (fd >= 0 && !file)
        close(fd);
    return file;
}

static bool write_frame(FILE *file, const lk_frame *frame)
{
    char digest[LK_DIGEST_TEXT_SIZE];
    /* clang-format off */
    json_t *header = json_pack(
        "{s:s, s:s?, s:i, s:i, s:[i, i], s:s, s:s, s:s, s:I, s:b, s:i, s:s?, s:s}",
        "burst", frame->burst,
        "run", frame->run,
        "index", frame->index,
        "count", frame->count,
        "shape", frame->format.shape.rows, frame->format.shape.cols,
        "type", lk_pixel_type_names[frame->format.type],
        "kind", lk_kind_names[frame->kind],
        "time", frame->time,
        "arrival_s", (json_int_t)frame->arrival_s,
        "mosaic", frame->pixel_layout.bayer,
        "row_order", (int)frame->pixel_layout.row_order,
        "cards", frame->cards,
        "digest", lk_digest_text(frame->digest, digest));
    /* clang-format on */
    const bool ok = json_dumpf(header, file, JSON_COMPACT) == 0 && fputc('\n', file) != EOF &&
                    fwrite(frame->pixels, lk_format_bytes(frame->format), 1, file) == 1;
    json_decref(header);
    return ok;
}

static bool append(const lk_layout *layout, uint64_t number, const lk_frame *frames, int count,
                   lk_error *error)
{
    FILE *file = open_stream(layout, number, O_WRONLY | O_CREAT | O_APPEND, "a");
    bool ok = file != NULL;
    for (int i = 0; ok && i < count; i++)
        ok = write_frame(file, &frames[i]);
    ok = (ok && fflush(file) == 0 && fsync(fileno(file)) == 0) ||
         lk_fail_errno(error, "cannot write %s", path_of(layout, number).text);
    if (file)
        fclose(file);
    return ok;
}

bool lk_spool_append(lk_store *store, uint64_t number, const lk_frame *frames, int count,
                     lk_error *error)
{
    lk_layout layout;
    const lk_path folder = lk_layout_record(&store->layout, folder_name);
    const bool ok = lk_store_open(store, &layout, error) &&
                    lk_make_folder_in(&layout.opened, folder.text, error) &&
                    append(&layout, number, frames, count, error) &&
                    lk_sync_folder_in(&layout.opened, folder.text, error) &&
                    lk_open_folders_check(&layout.opened, error);
    lk_store_close(&layout);
    return ok;
}

/* Nothing is checked or synced: a spool that survives is a repeat at the next start. */
void lk_spool_remove(lk_store *store, uint64_t number)
{
    lk_layout layout;
    if (lk_store_open(store, &layout, &(lk_error){0}))
        lk_unlink_in(&layout.opened, path_of(&layout, number).text);
    lk_store_close(&layout);
}

bool lk_spool_find_next(lk_store *store, uint64_t *number, lk_error *error)
{
    lk_layout layout;
    if (!lk_store_open(store, &layout, error))
        return false;
    const lk_path folder = lk_layout_record(&layout, folder_name);
    DIR *listing = lk_opendir_in(&layout.opened, folder.text);
    const bool ok =
        listing || errno == ENOENT || lk_fail_errno(error, "cannot read %s", folder.text);
    uint64_t next = 0;
    for (const struct dirent *item; listing && (item = readdir(listing));) {
        char *end;
        const uint64_t each = strtoull(item->d_name, &end, 10);
        if (!*end && each > *number && (!next || each < next))
            next = each;
    }
    if (listing)
        closedir(listing);
    lk_store_close(&layout);
    *number = next;
    return ok;
}

/* Fills `frame`, except for the pixels and what the cards say. It borrows from `header`. */
static bool read_header(const json_t *header, lk_frame *frame)
{
    const int kind = lk_name_find(lk_kind_names, lk_json_string_at(header, "kind"));
    const json_int_t index = lk_json_integer_at(header, "index"),
                     count = lk_json_integer_at(header, "count");
    *frame = (lk_frame){.kind = kind,
                        .index = (int)index,
                        .count = (int)count,
                        .run = json_string_value(json_object_get(header, "run")),
                        .arrival_s = lk_json_integer_at(header, "arrival_s"),
                        .cards = json_string_value(json_object_get(header, "cards"))};
    snprintf(frame->burst, sizeof frame->burst, "%s", lk_json_string_at(header, "burst"));
    snprintf(frame->time, sizeof frame->time, "%s", lk_json_string_at(header, "time"));
    return kind >= 0 && lk_is_id(frame->burst) && index >= 0 && index < count &&
           count <= LK_MAX_FRAMES && lk_format_from_json(header, &frame->format);
}

typedef enum read_result { READ_FRAME, READ_END, READ_FAILED } read_result;

/* A truncated or damaged frame ends the spool: a crash interrupted its writing. */
static read_result read_frame(FILE *file, const json_t *header, lk_frame_callback *callback,
                              void *context, lk_error *error)
{
    lk_frame frame;
    if (!read_header(header, &frame) || fgetc(file) != '\n')
        return READ_END;
    const size_t bytes = lk_format_bytes(frame.format);
    void *pixels = lk_alloc_zeroed(bytes, error);
    if (!pixels)
        return READ_FAILED;
    char digest[LK_DIGEST_TEXT_SIZE] = "";
    if (fread(pixels, bytes, 1, file) == 1)
        lk_digest_text(frame.digest = lk_digest_of(pixels, bytes), digest);
    json_t *cards = frame.cards ? json_loads(frame.cards, JSON_DECODE_ANY, NULL) : NULL;
    frame.pixels = pixels;
    frame.setup = lk_setup_reader_of_cards(cards);
    frame.pixel_layout = lk_pixel_layout_of_cards(cards);
    frame.pixel_layout.bayer = json_is_true(json_object_get(header, "mosaic"));
    frame.pixel_layout.row_order = (lk_row_order)lk_json_integer_at(header, "row_order");
    read_result result = READ_END;
    if (*digest && strcmp(digest, lk_json_string_at(header, "digest")) == 0)
        result = callback(context, &frame, error) ? READ_FRAME : READ_FAILED;
    json_decref(cards);
    free(pixels);
    return result;
}

bool lk_spool_read(lk_store *store, uint64_t number, lk_frame_callback *callback, void *context,
                   lk_error *error)
{
    lk_layout layout;
    if (!lk_store_open(store, &layout, error))
        return false;
    FILE *file = open_stream(&layout, number, O_RDONLY, "r");
    read_result result = file ? READ_FRAME : READ_END;
    while (result == READ_FRAME) {
        json_t *header = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL);
        result = read_frame(file, header, callback, context, error);
        json_decref(header);
    }
    const bool read = (file && !ferror(file)) || lk_fail_errno(error, "cannot read it");
    if (file)
        fclose(file);
    lk_store_close(&layout);
    return (read && result == READ_END) ||
           lk_fail_prefix(error, "%s", path_of(&store->layout, number).text);
}
