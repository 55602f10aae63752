/* A frame as a socket or a file hands it to the pipeline, and the rules that it meets there. */
#pragma once

#include <string.h>

#include "daemon/pipeline/instrument_setup.h"
#include "daemon/util/digest.h"
#include "daemon/util/text.h"
#include "daemon/util/timestamp.h"
#include "kernels/base/metric.h"

enum { LK_FILE_SIZE = 1024 /* the path of a file that the settings name */ };

/* A channel's memory for pixels by default: three bursts of 100 x 2560 x 2160 x 16 bits. */
#define LK_DEFAULT_PIXEL_BYTES (3400 * LK_MIB)

typedef enum lk_kind { LK_SCIENCE, LK_DARK, LK_FLAT, LK_OTHER, LK_KINDS } lk_kind;

/* By lk_kind, then NULL. */
extern const char *const lk_kind_names[LK_KINDS + 1];

/* Of a SER file's 16-bit pixels. */
typedef enum lk_byte_order { LK_ORDER_AUTO, LK_ORDER_LITTLE, LK_ORDER_BIG } lk_byte_order;

/* By lk_byte_order, then NULL. */
extern const char *const lk_byte_order_names[];

/* How a frame's pixels lie, as far as scoring cares. */
typedef struct lk_raster {
    bool bayer; /* of colours, in cells of 2 x 2 */
    lk_row_order row_order;
    bool is_mono;         /* its cards say so, so its pixels are not searched for a mosaic */
    const char *unusable; /* why its colours cannot be kept apart, as static text; or NULL */
} lk_raster;

/* Where a frame came from, and whom to answer. */
typedef struct lk_sender {
    int connection; /* differs between those that are open at once; 0 if unknown */
    uint8_t size;   /* 0 for nobody */
    uint8_t id[255];
} lk_sender;

/* Everything is borrowed, for the length of one call. */
typedef struct lk_frame {
    lk_format format;
    lk_raster raster; /* its burst goes by that of the first frame to come */
    lk_kind kind;
    const void *pixels; /* at any alignment */
    lk_digest digest;

    char burst[LK_ID_SIZE]; /* empty if the running `number` places the frame */
    int64_t number;
    int index;
    int count;       /* 0 for the rules' `frames` */
    const char *run; /* or NULL */

    char time[LK_TIME_SIZE]; /* UTC in ISO 8601, so that it sorts as text; or empty */
    int64_t arrival_s;       /* since 1970 */
    const char *cards;       /* for the FITS header; opaque here. Or NULL */
    const char *source;      /* the file it was read from, or NULL */
    lk_setup_reader setup;
    lk_sender sender;
    int stream; /* the pipeline's own; see senders.h */
} lk_frame;

/* What becomes of a burst. It keeps the rules that held when its first frame came. */
typedef struct lk_channel_params {
    lk_score_params scoring;
    int frames;
    double keep;
    int keep_count; /* 0 to go by `keep` */
    double min_quality;
    lk_card_names group_by;
    bool screen;
    bool discard_bad;
    int timeout_ms;
    char follow[LK_ID_SIZE]; /* the leading channel, or empty */
    char dark[LK_FILE_SIZE], flat[LK_FILE_SIZE], mask[LK_FILE_SIZE]; /* the calibration's sources */
    lk_byte_order ser_order;
    unsigned post_stages;         /* a copy of the setting `post`, to set their memory aside */
    bool lacks_room_to_calibrate; /* no setting, but the burst's own: see memory.h */
} lk_channel_params;

/* Longer than a cloud or an exposure. A frame that comes later still is of another burst. */
enum { LK_LONGEST_PAUSE_S = 30 * 60 };

/*
 * Whether frames before and after a pause may be of one burst. How far apart their own times are
 * decides, and where that is NaN, how far apart they arrived.
 */
bool lk_pause_is_bridged(double apart_s, double silence_s, int timeout_ms);
