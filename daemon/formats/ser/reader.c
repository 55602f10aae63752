#include "daemon/formats/ser/reader.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/formats/ser/header.h"
#include "daemon/formats/ser/order.h"
#include "daemon/util/digest.h"
#include "daemon/util/text.h"

/* The rows that decide the byte order: enough that some cross a small planet. */
enum { SAMPLED_FRAMES = 3, SAMPLED_ROWS = 64 };

/* Timestamps that must be in order before they are believed. Pixels may pass for a few. */
enum { SAMPLED_STAMPS = 16 };

struct lk_ser_reader {
    int fd;
    lk_ser_header header;
    int64_t frame_bytes, frames;
    int64_t stamps; /* of the first so many frames; they follow the last frame */
    int64_t correction_ticks;
    lk_error warning;

    lk_byte_order order;
    json_t *cards; /* of the latest frame */
    char *cards_text;
};

static bool read_at(const lk_ser_reader *self, void *bytes, int64_t size, int64_t offset,
                    lk_error *error)
{
    for (int64_t done = 0; done < size;) {
        const ssize_t got = pread(self->fd, (char *)bytes + done, size - done, offset + done);
        if (got == 0)
            return lk_fail(error, "the file is truncated: it ends before byte %" PRId64,
                           offset + size);
        if (got < 0 && errno != EINTR)
            return lk_fail_errno(error, "cannot read it");
        done += LK_MAX(got, 0);
    }
    return true;
}

static int64_t start_of(const lk_ser_reader *self, int64_t number)
{
    return LK_SER_HEADER_BYTES + number * self->frame_bytes;
}

/* The time of a frame, if the file has that many frames before its timestamps; or else 0. */
static int64_t read_ticks(const lk_ser_reader *self, int64_t frames, int64_t number)
{
    uint8_t stamp[LK_SER_STAMP_BYTES];
    const int64_t offset = start_of(self, frames) + number * LK_SER_STAMP_BYTES;
    return read_at(self, stamp, sizeof stamp, offset, &(lk_error){""}) ? lk_ser_ticks(stamp) : 0;
}

/* Whether timestamps follow that many frames, be they fewer. `bytes` follow the header. */
static bool stamps_follow(const lk_ser_reader *self, int64_t frames, int64_t bytes)
{
    const int64_t day_ticks = (int64_t)24 * 3600 * 10000000;
    const int64_t room = (bytes - frames * self->frame_bytes) / LK_SER_STAMP_BYTES;
    const int64_t count = LK_MIN(LK_MIN(room, frames), SAMPLED_STAMPS);
    const int64_t first = count > 0 ? read_ticks(self, frames, 0) : 0;
    if (!first)
        return false;
    int64_t last = first;
    for (int64_t i = 1; i < count; i++) {
        const int64_t next = read_ticks(self, frames, i);
        if (next < last || next - first > day_ticks)
            return false;
        last = next;
    }
    const int64_t start =
        self->header.utc_ticks ? self->header.utc_ticks : self->header.local_ticks;
    return llabs(first - start) < day_ticks || (count == SAMPLED_STAMPS && last > first) ||
           (!start && room == frames);
}

/* Counts the frames by the file's length, less any timestamps at its end. */
static void count_by_length(lk_ser_reader *self, int64_t bytes)
{
    const int64_t most = bytes / self->frame_bytes;
    const int64_t fewest = bytes / (self->frame_bytes + LK_SER_STAMP_BYTES);
    for (self->frames = fewest; self->frames <= most; self->frames++) {
        if (stamps_follow(self, self->frames, bytes)) {
            const int64_t rest = bytes - self->frames * self->frame_bytes;
            self->stamps = LK_MIN(rest / LK_SER_STAMP_BYTES, self->frames);
            return;
        }
    }
    const bool has_blank_stamps = bytes == fewest * (self->frame_bytes + LK_SER_STAMP_BYTES) &&
                                  bytes % self->frame_bytes != 0;
    self->frames = has_blank_stamps ? fewest : most;
}

/* A writer puts in the count last of all, or only now and then, so a crash leaves it wrong. */
static bool salvage(lk_ser_reader *self, int64_t bytes, lk_error *error)
{
    count_by_length(self, bytes);
    if (self->frames == 0)
        return lk_fail(error,
                       "it holds no whole frame: one needs %" PRId64 " bytes and it has %" PRId64,
                       self->frame_bytes, bytes);
    const int64_t rest = bytes - self->frames * self->frame_bytes;
    const bool cut = !self->stamps && rest > 0 && rest != self->frames * LK_SER_STAMP_BYTES;
    lk_error_set(&self->warning,
                 "the capture did not finish: its header counts %" PRId64 " frames, and it holds "
                 "%" PRId64 " whole ones, which are read%s",
                 self->header.frames, self->frames, cut ? "; the last frame is cut short" : "");
    return true;
}

static bool weigh_order(const lk_ser_reader *self, lk_order_evidence *evidence, lk_error *error)
{
    const lk_shape shape = self->header.format.shape;
    const int64_t row_bytes = self->frame_bytes / shape.rows;
    const int64_t frames = LK_MIN(self->frames, SAMPLED_FRAMES);
    const int64_t rows = LK_MIN(shape.rows, SAMPLED_ROWS);
    uint8_t bytes[2 * LK_MAX_SIDE];
    for (int64_t i = 0; i < frames; i++) {
        const int64_t start = start_of(self, i * self->frames / frames);
        for (int64_t j = 0; j < rows; j++) {
            const int64_t row = (2 * j + 1) * shape.rows / (2 * rows);
            if (!read_at(self, bytes, row_bytes, start + row * row_bytes, error))
                return false;
            lk_order_add_row(evidence, bytes, (int)(row_bytes / 2));
        }
    }
    return true;
}

/* Twice the frames that are counted may also be the right number, of twice the depth. */
static bool check_depth(const lk_ser_reader *self, lk_error *error)
{
    lk_order_evidence evidence = {0};
    if (self->header.format.type != LK_UINT8 || self->header.pattern ||
        self->frames != 2 * self->header.frames)
        return true;
    return weigh_order(self, &evidence, error) &&
           (lk_order_decide(&evidence, self->header.depth) == LK_ORDER_AUTO ||
            lk_fail(error,
                    "its header gives %d bits a pixel, but its length and its pixels are "
                    "those of 16-bit frames",
                    self->header.depth));
}

/* `bytes` follow the header. */
static bool count_frames(lk_ser_reader *self, int64_t bytes, lk_error *error)
{
    const int64_t claimed = self->header.frames;
    if (claimed < 1 || claimed > bytes / self->frame_bytes)
        return salvage(self, bytes, error);

    const int64_t rest = bytes - claimed * self->frame_bytes;
    if (rest >= self->frame_bytes && rest > claimed * LK_SER_STAMP_BYTES &&
        !stamps_follow(self, claimed, bytes))
        return salvage(self, bytes, error) && check_depth(self, error);
    self->frames = claimed;
    self->stamps = LK_MIN(rest / LK_SER_STAMP_BYTES, claimed);
    return true;
}

static bool read_layout(lk_ser_reader *self, lk_error *error)
{
    uint8_t bytes[LK_SER_HEADER_BYTES];
    struct stat about;
    if (fstat(self->fd, &about) != 0)
        return lk_fail_errno(error, "cannot read it");
    if (!read_at(self, bytes, sizeof bytes, 0, error))
        return lk_fail_prefix(error, "no whole SER header");
    if (!lk_ser_header_parse(&self->header, bytes, error))
        return false;
    self->frame_bytes = (int64_t)lk_format_bytes(self->header.format);
    if (!count_frames(self, about.st_size - LK_SER_HEADER_BYTES, error))
        return false;
    if (self->stamps > 0)
        self->correction_ticks =
            lk_ser_header_correction(&self->header, read_ticks(self, self->frames, 0));
    return true;
}

static bool settle_order(lk_ser_reader *self, lk_error *error)
{
    const char *source = "byte order, as the user set it";
    if (self->order == LK_ORDER_AUTO) {
        lk_order_evidence evidence = {0};
        if (!weigh_order(self, &evidence, error))
            return false;
        const lk_byte_order seen = lk_order_decide(&evidence, self->header.depth);
        self->order = seen != LK_ORDER_AUTO ? seen : self->header.flagged_order;
        source = seen != LK_ORDER_AUTO ? "byte order, by the pixels" : "byte order, by the flag";
        if (seen == LK_ORDER_AUTO)
            lk_append(self->warning.text, sizeof self->warning.text,
                      "%sits pixels do not show their byte order, so its flag decides for "
                      "%s-endian; ser.byte_order overrides that",
                      self->warning.text[0] ? "; " : "", lk_byte_order_names[self->order]);
    }
    json_t *card = json_pack("[s, s]", lk_byte_order_names[self->order], source);
    return json_object_set_new(self->cards, "SERORDER", card) == 0 || lk_fail_memory(error);
}

lk_ser_reader *lk_ser_open(int fd, lk_byte_order order, lk_error *error)
{
    lk_ser_reader *self = malloc(sizeof *self);
    if (!self) {
        lk_error_set(error, "out of memory");
        close(fd);
        return NULL;
    }
    *self = (lk_ser_reader){.fd = fd, .order = order};
    if (read_layout(self, error) &&
        ((self->cards = lk_ser_header_cards(&self->header)) || lk_fail_memory(error)) &&
        (self->header.format.type == LK_UINT8 || settle_order(self, error)))
        return self;
    lk_ser_close(self);
    return NULL;
}

void lk_ser_close(lk_ser_reader *self)
{
    if (!self)
        return;
    close(self->fd);
    json_decref(self->cards);
    free(self->cards_text);
    free(self);
}

lk_contents lk_ser_contents(const lk_ser_reader *self)
{
    return (lk_contents){self->header.format,
                         {.bayer = self->header.pattern != NULL, .row_order = LK_TOP_DOWN},
                         self->frames};
}

const char *lk_ser_warning(const lk_ser_reader *self)
{
    return self->warning.text[0] ? self->warning.text : NULL;
}

static bool describe(lk_ser_reader *self, int64_t number, lk_frame *frame, lk_error *error)
{
    const int64_t own = number < self->stamps ? read_ticks(self, self->frames, number) : 0;
    lk_ser_time(own ? own + self->correction_ticks : self->header.utc_ticks, frame->time);
    json_object_del(self->cards, "DATE-OBS");
    if (frame->time[0])
        lk_cards_add(self->cards, "DATE-OBS", json_string(frame->time),
                     own ? "of the frame, UTC" : "start of the capture, UTC");
    free(self->cards_text);
    frame->cards = self->cards_text = json_dumps(self->cards, JSON_COMPACT);
    return frame->cards || lk_fail_memory(error);
}

static void swap_bytes(uint16_t *pixels, size_t count)
{
    for (size_t i = 0; i < count; i++)
        pixels[i] = __builtin_bswap16(pixels[i]);
}

/* In place, and so from the end. */
static void widen(uint8_t *pixels, size_t count, lk_pixel_type from, lk_pixel_type to)
{
    for (size_t i = count; i-- > 0;)
        lk_pixel_put(pixels, i, to,
                     from == LK_UINT8 ? pixels[i] : pixels[2 * i] | pixels[2 * i + 1] << 8);
}

bool lk_ser_read(lk_ser_reader *self, int64_t number, void *pixels, lk_frame *frame,
                 lk_error *error)
{
    const lk_format format = self->header.format;
    const size_t count = (size_t)format.shape.rows * format.shape.cols;
    if (!read_at(self, pixels, self->frame_bytes, start_of(self, number), error))
        return false;
    if (format.type == LK_UINT16 && self->order == LK_ORDER_BIG)
        swap_bytes(pixels, count);
    if (frame->format.type != format.type)
        widen(pixels, count, format.type, frame->format.type);
    frame->pixels = pixels;
    frame->digest = lk_digest_of(pixels, lk_format_bytes(frame->format));
    return describe(self, number, frame, error);
}
