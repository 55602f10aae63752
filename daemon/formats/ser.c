#include "daemon/formats/ser.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/formats/fits/cards.h"
#include "daemon/util/files.h"

/* SER counts time in ticks of 100 ns from the start of the year 1. Here 0 ticks means no time. */
enum { TICKS_PER_S = 10000000, STAMP_BYTES = 8, TEXT_BYTES = 40 };
static const int64_t ticks_at_1970 = 621355968000000000, ticks_at_2200 = 693937152000000000;

/* The header as it lies in the file. It is little-endian, whatever the pixels are. */
typedef struct __attribute__((packed)) ser_header {
    char signature[14];
    int32_t camera_series, colour_id;
    int32_t order_flag; /* unreliable */
    int32_t cols, rows;
    int32_t depth;  /* the bits in a pixel */
    int32_t frames; /* wrong if the capture crashed */
    char observer[TEXT_BYTES], instrument[TEXT_BYTES], telescope[TEXT_BYTES];
    int64_t local_ticks, utc_ticks; /* the start of the capture */
} ser_header;
_Static_assert(sizeof(ser_header) == LK_SER_HEADER_BYTES, "the header has no padding");

/* Indexed by `colour_id`. */
static const char *const bayer_patterns[] = {
    [8] = "RGGB", "GRBG", "GBRG", "BGGR", [16] = "CYYM", "YCMY", "YMCY", "MYYC",
};

static const struct {
    /* The byte order is judged from so many rows of so many frames. Some cross a small planet. */
    int sampled_frames, sampled_rows;
    /* The wrong byte order must give steps between pixels that are more than this times larger. */
    double min_roughness_ratio;
    /* So many timestamps must be in order before they are believed. Pixels may pass for a few. */
    int sampled_stamps;
    int64_t max_capture_s; /* timestamps further apart than this are not of one capture */
} thresholds = {.sampled_frames = 3,
                .sampled_rows = 64,
                .min_roughness_ratio = 1.5,
                .sampled_stamps = 16,
                .max_capture_s = 86400};

/* Evidence for the byte order of 16-bit pixels. An image is smooth only in the right order. */
typedef struct order_evidence {
    int64_t little_steps, big_steps; /* the sums of differences between neighbours, in each order */
    bool first_is_used, second_is_used; /* that byte of a pixel, in file order, is not always 0 */
} order_evidence;

static void add_row_to_evidence(order_evidence *self, const uint8_t *bytes, int pixels)
{
    /* Neighbours are taken two pixels apart, which in a Bayer frame is the same colour. */
    for (const uint8_t *at = bytes; pixels > 2; pixels--, at += 2) {
        const int first = at[4] - at[0], second = at[5] - at[1];
        self->little_steps += abs(first + 256 * second);
        self->big_steps += abs(256 * first + second);
        if (at[0] != at[1]) { /* Equal bytes, as in a pixel saturated at 65535, prove nothing. */
            self->first_is_used |= at[0] != 0;
            self->second_is_used |= at[1] != 0;
        }
    }
}

/* Returns `LK_ORDER_AUTO` if the pixels do not decide. `depth` is that of the header. */
static lk_byte_order order_from_evidence(const order_evidence *self, int depth)
{
    /*
     * If one byte is always zero, the pixels are either faint or 8-bit values that were shifted up,
     * and smoothness would always choose faint. Only a writer that claims 16 bits shifts that far.
     */
    if (self->first_is_used != self->second_is_used && depth == 16)
        return LK_ORDER_AUTO;
    const double little = (double)self->little_steps, big = (double)self->big_steps;
    if (thresholds.min_roughness_ratio * little < big)
        return LK_ORDER_LITTLE;
    return thresholds.min_roughness_ratio * big < little ? LK_ORDER_BIG : LK_ORDER_AUTO;
}

struct lk_ser_reader {
    int fd;
    ser_header header;
    lk_format format;
    const char *pattern; /* the Bayer pattern, such as "RGGB", or NULL for mono */
    int64_t frame_bytes, frames;
    int64_t stamps; /* how many frames have a timestamp; these follow the last frame */
    int64_t ticks_to_utc;
    lk_error warning;

    lk_byte_order order;
    json_t *cards; /* those of the frame that was read last */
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

static int64_t frame_offset(const lk_ser_reader *self, int64_t number)
{
    return LK_SER_HEADER_BYTES + number * self->frame_bytes;
}

/* Decodes a timestamp. Returns 0 unless it is between the years 1970 and 2200. */
static int64_t valid_ticks(int64_t stamp)
{
    const int64_t ticks = stamp & INT64_MAX >> 1; /* .NET keeps flags in the two highest bits */
    return ticks >= ticks_at_1970 && ticks < ticks_at_2200 ? ticks : 0;
}

/* Writes `ticks` as ISO 8601, or "" for 0. */
static void format_ticks(int64_t ticks, char time[LK_TIME_SIZE])
{
    const int64_t seconds = ticks / TICKS_PER_S - ticks_at_1970 / TICKS_PER_S;
    time[0] = '\0';
    if (ticks)
        lk_time_format(time, seconds, ticks % TICKS_PER_S, 7);
}

/* Returns the timestamp of frame `number`, supposing that the file has `frames` frames, or 0. */
static int64_t read_ticks(const lk_ser_reader *self, int64_t frames, int64_t number)
{
    int64_t stamp;
    const int64_t offset = frame_offset(self, frames) + number * STAMP_BYTES;
    return read_at(self, &stamp, sizeof stamp, offset, &(lk_error){""}) ? valid_ticks(stamp) : 0;
}

/*
 * Returns whether plausible timestamps follow the first `frames` frames. There may be fewer
 * timestamps than frames. `bytes` is the size of the file after its header.
 */
static bool stamps_follow(const lk_ser_reader *self, int64_t frames, int64_t bytes)
{
    const int64_t max_ticks = thresholds.max_capture_s * TICKS_PER_S;
    const int64_t stamp_capacity = (bytes - frames * self->frame_bytes) / STAMP_BYTES;
    const int64_t count = LK_MIN(LK_MIN(stamp_capacity, frames), thresholds.sampled_stamps);
    const int64_t first = count > 0 ? read_ticks(self, frames, 0) : 0;
    if (!first)
        return false;
    int64_t last = first;
    for (int64_t i = 1; i < count; i++) {
        const int64_t next = read_ticks(self, frames, i);
        if (next < last || next - first > max_ticks)
            return false;
        last = next;
    }
    const int64_t start =
        self->header.utc_ticks ? self->header.utc_ticks : self->header.local_ticks;
    return llabs(first - start) < max_ticks ||
           (count == thresholds.sampled_stamps && last > first) ||
           (!start && stamp_capacity == frames);
}

/* Counts the frames by the file's length, less any timestamps at its end. */
static void count_by_length(lk_ser_reader *self, int64_t bytes)
{
    const int64_t max_frames = bytes / self->frame_bytes;
    const int64_t min_frames = bytes / (self->frame_bytes + STAMP_BYTES);
    for (self->frames = min_frames; self->frames <= max_frames; self->frames++) {
        if (stamps_follow(self, self->frames, bytes)) {
            const int64_t rest = bytes - self->frames * self->frame_bytes;
            self->stamps = LK_MIN(rest / STAMP_BYTES, self->frames);
            return;
        }
    }
    const bool has_blank_stamps =
        bytes == min_frames * (self->frame_bytes + STAMP_BYTES) && bytes % self->frame_bytes != 0;
    self->frames = has_blank_stamps ? min_frames : max_frames;
}

/* A writer updates the frame count last, or only now and then, so a crash leaves it wrong. */
static bool recover_frame_count(lk_ser_reader *self, int64_t bytes, lk_error *error)
{
    count_by_length(self, bytes);
    if (self->frames == 0)
        return lk_fail(error,
                       "it holds no whole frame: one needs %" PRId64 " bytes and it has %" PRId64,
                       self->frame_bytes, bytes);
    const int64_t rest = bytes - self->frames * self->frame_bytes;
    const bool is_truncated = !self->stamps && rest > 0 && rest != self->frames * STAMP_BYTES;
    lk_error_set(&self->warning,
                 "the capture did not finish: its header counts %d frames, and it holds "
                 "%" PRId64 " whole ones, which are read%s",
                 self->header.frames, self->frames,
                 is_truncated ? "; the last frame is cut short" : "");
    return true;
}

static bool sample_pixels(const lk_ser_reader *self, order_evidence *evidence, lk_error *error)
{
    const lk_shape shape = self->format.shape;
    const int64_t row_bytes = self->frame_bytes / shape.rows;
    const int64_t frames = LK_MIN(self->frames, thresholds.sampled_frames);
    const int64_t rows = LK_MIN(shape.rows, thresholds.sampled_rows);
    uint8_t bytes[2 * LK_MAX_SIDE];
    for (int64_t i = 0; i < frames; i++) {
        const int64_t start = frame_offset(self, i * self->frames / frames);
        for (int64_t j = 0; j < rows; j++) {
            const int64_t row = (2 * j + 1) * shape.rows / (2 * rows);
            if (!read_at(self, bytes, row_bytes, start + row * row_bytes, error))
                return false;
            add_row_to_evidence(evidence, bytes, (int)(row_bytes / 2));
        }
    }
    return true;
}

/*
 * If an 8-bit file holds twice the frames that its header counts, the count may be right and the
 * depth wrong. It fails if the pixels look like 16-bit ones.
 */
static bool check_depth(const lk_ser_reader *self, lk_error *error)
{
    order_evidence evidence = {0};
    if (self->format.type != LK_UINT8 || self->pattern ||
        self->frames != 2 * (int64_t)self->header.frames)
        return true;
    return sample_pixels(self, &evidence, error) &&
           (order_from_evidence(&evidence, self->header.depth) == LK_ORDER_AUTO ||
            lk_fail(error,
                    "its header gives %d bits a pixel, but its length and its pixels are "
                    "those of 16-bit frames",
                    self->header.depth));
}

/* `bytes` is the size of the file after its header. */
static bool count_frames(lk_ser_reader *self, int64_t bytes, lk_error *error)
{
    const int64_t claimed = self->header.frames;
    if (claimed < 1 || claimed > bytes / self->frame_bytes)
        return recover_frame_count(self, bytes, error);

    const int64_t rest = bytes - claimed * self->frame_bytes;
    if (rest >= self->frame_bytes && rest > claimed * STAMP_BYTES &&
        !stamps_follow(self, claimed, bytes))
        return recover_frame_count(self, bytes, error) && check_depth(self, error);
    self->frames = claimed;
    self->stamps = LK_MIN(rest / STAMP_BYTES, claimed);
    return true;
}

static bool read_colour(lk_ser_reader *self, lk_error *error)
{
    enum { MONO = 0, RGB = 100, BGR = 101 };
    const int id = self->header.colour_id;
    if (id == RGB || id == BGR)
        return lk_fail(error,
                       "it holds RGB frames (SER colour id %d, %s), and only mono and Bayer ones "
                       "can be read; capture raw frames, or split the colours first",
                       id, id == RGB ? "RGB" : "BGR");
    self->pattern = id >= 0 && id < LK_LENGTH(bayer_patterns) ? bayer_patterns[id] : NULL;
    return self->pattern || id == MONO ||
           lk_fail(error, "not a SER file that can be read: its colour id is %d", id);
}

static bool read_header(lk_ser_reader *self, lk_error *error)
{
    ser_header *header = &self->header;
    if (!read_at(self, header, sizeof *header, 0, error))
        return lk_fail_prefix(error, "no whole SER header");
    if (!read_colour(self, error))
        return false;
    const int rows = header->rows, cols = header->cols, depth = header->depth;
    if (LK_MIN(rows, cols) < 1 || LK_MAX(rows, cols) > LK_MAX_SIDE)
        return lk_fail(error, "its SER header gives frames of %d x %d; a side has 1 to %d pixels",
                       rows, cols, LK_MAX_SIDE);
    if (depth < 1 || depth > 16)
        return lk_fail(error, "its SER header gives %d bits a pixel; it may have 1 to 16", depth);
    header->local_ticks = valid_ticks(header->local_ticks);
    header->utc_ticks = valid_ticks(header->utc_ticks);
    self->format = (lk_format){{rows, cols}, depth > 8 ? LK_UINT16 : LK_UINT8};
    self->frame_bytes = (int64_t)lk_format_bytes(self->format);
    return true;
}

/* Returns the ticks to add to each frame's timestamp, since some writers use local time. */
static int64_t find_ticks_to_utc(const ser_header *header, int64_t first_ticks)
{
    /* Time zones are whole quarters of an hour, and at most 14 hours from UTC. */
    enum { ZONE_STEP_S = 900, MAX_ZONE_STEPS = 14 * 4 };
    /* Writers read the two start times one after the other, so their difference needs rounding. */
    const double step = (double)ZONE_STEP_S * TICKS_PER_S;
    const double steps = round((double)(header->utc_ticks - header->local_ticks) / step);
    const bool is_local =
        llabs(first_ticks - header->local_ticks) < llabs(first_ticks - header->utc_ticks);
    return is_local && fabs(steps) <= MAX_ZONE_STEPS ? (int64_t)(steps * step) : 0;
}

static bool read_layout(lk_ser_reader *self, lk_error *error)
{
    struct stat info;
    if (fstat(self->fd, &info) != 0)
        return lk_fail_errno(error, "cannot read it");
    if (!read_header(self, error) || !count_frames(self, info.st_size - LK_SER_HEADER_BYTES, error))
        return false;
    if (self->stamps > 0)
        self->ticks_to_utc = find_ticks_to_utc(&self->header, read_ticks(self, self->frames, 0));
    return true;
}

/* Adds a card unless `field` is blank. It may be padded with blanks, and lack a terminator. */
static void add_text(json_t *cards, const char *name, const char *field, const char *comment)
{
    char text[TEXT_BYTES + 1];
    snprintf(text, sizeof text, "%.*s", TEXT_BYTES, field);
    text[lk_text_trimmed_length(text, strlen(text))] = '\0';
    if (text[0])
        lk_cards_add(cards, name, lk_json_text_or_latin1(text), comment);
}

static bool make_cards(lk_ser_reader *self, lk_error *error)
{
    const ser_header *header = &self->header;
    char local[LK_TIME_SIZE];
    format_ticks(header->local_ticks, local);
    self->cards = json_pack("{s:[i, s]}", "BITDEPTH", header->depth, "bits a pixel, as claimed");
    add_text(self->cards, "OBSERVER", header->observer, "");
    add_text(self->cards, "INSTRUME", header->instrument, "");
    add_text(self->cards, "TELESCOP", header->telescope, "");
    add_text(self->cards, "DATE-LOC", local, "start of the capture, local time");
    add_text(self->cards, "BAYERPAT", self->pattern ? self->pattern : "",
             "colours, from the first pixel");
    add_text(self->cards, "ROWORDER", "TOP-DOWN", "the first row is the top one");
    return self->cards || lk_fail_memory(error);
}

static bool choose_byte_order(lk_ser_reader *self, lk_error *error)
{
    const char *source = "byte order, as the user set it";
    if (self->order == LK_ORDER_AUTO) {
        order_evidence evidence = {0};
        if (!sample_pixels(self, &evidence, error))
            return false;
        self->order = order_from_evidence(&evidence, self->header.depth);
        source = "byte order, by the pixels";
    }
    if (self->order == LK_ORDER_AUTO) {
        /* Early writers inverted the flag of the specification, and most others followed. */
        self->order = self->header.order_flag ? LK_ORDER_BIG : LK_ORDER_LITTLE;
        source = "byte order, by the flag";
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
    lk_ser_reader *self = lk_alloc_zeroed(sizeof *self, error);
    if (!self) {
        close(fd);
        return NULL;
    }
    *self = (lk_ser_reader){.fd = fd, .order = order};
    if (read_layout(self, error) && make_cards(self, error) &&
        (self->format.type == LK_UINT8 || choose_byte_order(self, error)))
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

lk_file_info lk_ser_file_info(const lk_ser_reader *self)
{
    return (lk_file_info){
        self->format, {.bayer = self->pattern != NULL, .row_order = LK_TOP_DOWN}, self->frames};
}

const char *lk_ser_warning(const lk_ser_reader *self)
{
    return self->warning.text[0] ? self->warning.text : NULL;
}

static bool set_time_and_cards(lk_ser_reader *self, int64_t number, lk_frame *frame,
                               lk_error *error)
{
    const int64_t frame_ticks = number < self->stamps ? read_ticks(self, self->frames, number) : 0;
    format_ticks(frame_ticks ? frame_ticks + self->ticks_to_utc : self->header.utc_ticks,
                 frame->time);
    json_object_del(self->cards, "DATE-OBS");
    if (frame->time[0])
        lk_cards_add(self->cards, "DATE-OBS", json_string(frame->time),
                     frame_ticks ? "of the frame, UTC" : "start of the capture, UTC");
    free(self->cards_text);
    frame->cards = self->cards_text = json_dumps(self->cards, JSON_COMPACT);
    return frame->cards || lk_fail_memory(error);
}

/* Converts pixels to a wider type in place, and therefore starts from the end. */
static void widen(uint8_t *pixels, size_t count, lk_pixel_type from, lk_pixel_type to)
{
    for (size_t i = count; i-- > 0;)
        lk_pixel_put(pixels, i, to,
                     from == LK_UINT8 ? pixels[i] : pixels[2 * i] | pixels[2 * i + 1] << 8);
}

bool lk_ser_read(lk_ser_reader *self, int64_t number, void *pixels, lk_frame *frame,
                 lk_error *error)
{
    const lk_format format = self->format;
    const size_t count = (size_t)format.shape.rows * format.shape.cols;
    if (!read_at(self, pixels, self->frame_bytes, frame_offset(self, number), error))
        return false;
    if (format.type == LK_UINT16 && self->order == LK_ORDER_BIG)
        for (size_t i = 0; i < count; i++)
            ((uint16_t *)pixels)[i] = __builtin_bswap16(((uint16_t *)pixels)[i]);
    if (frame->format.type != format.type)
        widen(pixels, count, format.type, frame->format.type);
    frame->pixels = pixels;
    frame->digest = lk_digest_of(pixels, lk_format_bytes(frame->format));
    return set_time_and_cards(self, number, frame, error);
}

/* Writing */

static void put_text(char field[TEXT_BYTES], const json_t *cards, const char *name)
{
    const char *text = lk_cards_text(cards, name);
    memcpy(field, text, strnlen(text, TEXT_BYTES));
}

/*
 * The pixels are little-endian, and `order_flag` is 0. The specification has the flag the other way
 * round, but the programs that read SER files do not.
 */
bool lk_ser_begin(lk_ser_writer *self, int fd, lk_format format, const char *pattern,
                  const json_t *cards, lk_error *error)
{
    ser_header header = {.cols = format.shape.cols,
                         .rows = format.shape.rows,
                         .depth = 8 * (int)lk_pixel_bytes(format.type)};
    memcpy(header.signature, "LUCAM-RECORDER", sizeof header.signature);
    for (int id = 0; id < LK_LENGTH(bayer_patterns); id++)
        if (lk_text_equal(bayer_patterns[id], pattern))
            header.colour_id = id;
    put_text(header.observer, cards, "OBSERVER");
    put_text(header.instrument, cards, "INSTRUME");
    put_text(header.telescope, cards, "TELESCOP");
    *self = (lk_ser_writer){fd, .frame_bytes = lk_format_bytes(format)};
    return lk_write_at(fd, &header, sizeof header, 0, error);
}

static int64_t ticks_of(const char *time)
{
    if (isnan(lk_time_seconds(time)))
        return 0;
    const double seconds = strtod(strrchr(time, ':') + 1, NULL);
    return ticks_at_1970 + lk_time_minute_s(time) * TICKS_PER_S + llround(seconds * TICKS_PER_S);
}

static size_t end_of_frames(const lk_ser_writer *self)
{
    return LK_SER_HEADER_BYTES + self->frames * self->frame_bytes;
}

bool lk_ser_add(lk_ser_writer *self, const void *pixels, const char *time, lk_error *error)
{
    int64_t *ticks = reallocarray(self->ticks, self->frames + 1, sizeof *ticks);
    if (!ticks)
        return lk_fail_memory(error);
    self->ticks = ticks;
    if (!lk_write_at(self->fd, pixels, self->frame_bytes, end_of_frames(self), error))
        return false;
    ticks[self->frames++] = ticks_of(time);
    return true;
}

/* The time zone is unknown, so the local start is in UTC too. */
static bool write_times(const lk_ser_writer *self, lk_error *error)
{
    for (int i = 0; i < self->frames; i++)
        if (self->ticks[i] == 0)
            return true;
    const int64_t starts[] = {self->ticks[0], self->ticks[0]};
    return lk_write_at(self->fd, starts, sizeof starts, offsetof(ser_header, local_ticks), error) &&
           lk_write_at(self->fd, self->ticks, (size_t)self->frames * STAMP_BYTES,
                       end_of_frames(self), error);
}

bool lk_ser_end(lk_ser_writer *self, bool ok, lk_error *error)
{
    const int32_t frames = self->frames;
    ok = ok && (frames == 0 || write_times(self, error)) &&
         lk_write_at(self->fd, &frames, sizeof frames, offsetof(ser_header, frames), error);
    free(self->ticks);
    return ok;
}
