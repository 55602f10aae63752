/* The pipeline's inputs: a frame from a socket or a file, and the settings for ranking it. */
#pragma once

#include <string.h>

#include "daemon/pipeline/instrument_setup.h"
#include "daemon/pipeline/telescope.h"
#include "daemon/util/digest.h"
#include "daemon/util/text.h"
#include "daemon/util/timestamp.h"
#include "kernels/base/metric.h"

enum { LK_FILE_NAME_SIZE = 1024 /* bytes, for a path in the settings */ };

/* The default size of a channel's arena: three bursts of 100 x 2560 x 2160 x 16 bits. */
#define LK_DEFAULT_PIXEL_BYTES (3400 * LK_MIB)

typedef enum lk_kind { LK_SCIENCE, LK_DARK, LK_FLAT, LK_OTHER, LK_KINDS } lk_kind;

/* Indexed by lk_kind, and ends with NULL. */
extern const char *const lk_kind_names[LK_KINDS + 1];

/* The byte order of a SER file's 16-bit pixels. */
typedef enum lk_byte_order { LK_ORDER_AUTO, LK_ORDER_LITTLE, LK_ORDER_BIG } lk_byte_order;

/* Indexed by lk_byte_order, and ends with NULL. */
extern const char *const lk_byte_order_names[];

/* The arrangement of a frame's colours and rows. */
typedef struct lk_pixel_layout {
    bool bayer; /* its colours repeat in cells of 2 x 2 pixels */
    lk_row_order row_order;
    bool is_mono;         /* its cards say so, so no Bayer pattern is sought in its pixels */
    const char *unusable; /* why it cannot be scored, as static text; or NULL */
} lk_pixel_layout;

/* Where a frame came from, and whom to answer. */
typedef struct lk_sender {
    int connection;  /* unique among open connections; 0 if unknown */
    uint8_t size;    /* of `id`; 0 if nobody is to be answered */
    uint8_t id[255]; /* ZeroMQ's routing id */
} lk_sender;

/* One frame. Its pointers are borrowed, and need last only for the call that is given it. */
typedef struct lk_frame {
    lk_format format;
    lk_pixel_layout pixel_layout; /* a burst takes this from the first frame to arrive */
    lk_kind kind;
    const void *pixels; /* at any alignment */
    lk_digest digest;

    char burst[LK_ID_SIZE]; /* its burst's id; empty if it has a running `number` instead */
    int64_t number;
    int index;
    int count;       /* of its burst's frames; 0 to use the setting `frames` */
    const char *run; /* or NULL */

    char time[LK_TIME_SIZE]; /* UTC in ISO 8601, so that it sorts as text; or empty */
    int64_t arrival_s;       /* in Unix time */
    const char *cards;  /* JSON for the FITS header, which the pipeline does not read; or NULL */
    const char *source; /* the file it was read from, or NULL */
    lk_setup_reader setup;
    lk_sender sender;
    int stream; /* set by the pipeline (sender_streams.h) */
} lk_frame;

/* The settings that decide how a burst is assembled, ranked and selected. The manual has each. */
typedef struct lk_channel_params {
    lk_score_params scoring;
    int frames;
    double keep;
    int keep_count; /* 0 to use `keep` */
    double min_quality;
    lk_card_names group_by;
    bool screen;
    bool discard_bad;
    int timeout_ms;
    char follow[LK_ID_SIZE]; /* the leading channel, or empty */
    /* The calibration's files. The first two may instead be LK_LATEST. */
    char dark[LK_FILE_NAME_SIZE], flat[LK_FILE_NAME_SIZE], mask[LK_FILE_NAME_SIZE];
    lk_byte_order ser_order;
    lk_telescope telescope;
    unsigned post_stages;        /* a copy of the setting `post`, for the memory budget */
    bool skips_self_calibration; /* not a setting: the memory budget sets it for each burst */
} lk_channel_params;

/* As `dark` or `flat`, this stands for the master of the channel's own dark or flat bursts. */
#define LK_LATEST "latest"

/* Whether `dark` or `flat` is LK_LATEST, so that each burst gets a calibration of its own. */
static inline bool lk_uses_latest_masters(const lk_channel_params *params)
{
    return strcmp(params->dark, LK_LATEST) == 0 || strcmp(params->flat, LK_LATEST) == 0;
}

/* Longer than a cloud or a long exposure. A frame that comes even later belongs to a new burst. */
enum { LK_MAX_PAUSE_S = 30 * 60 };

/*
 * Whether frames before and after a pause may belong to one burst. `apart_s` is the gap between
 * their time stamps. If that is NaN, `silence_s`, the gap between their arrivals, is used.
 */
bool lk_pause_is_within_burst(double apart_s, double silence_s, int timeout_ms);
