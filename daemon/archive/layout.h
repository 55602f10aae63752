/*
 * The paths of one channel's files in the archive; docs/reference/files.md draws the tree. Any
 * thread may call these functions, and only `lk_products_remove` touches a file.
 */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/util/files.h"

enum { LK_DAY_SIZE = 9, LK_NAME_SIZE = LK_ID_SIZE + 16 }; /* each with its terminator */

/*
 * How many path components lie below an output folder: CHANNEL/DAY/NAME.json for a manifest, and
 * CHANNEL/DAY/NAME/0007.fits for a frame.
 */
enum { LK_MANIFEST_DEPTH = 3, LK_FRAME_DEPTH = 4 };

#define LK_FRAME_NAME "%04d.fits" /* a format for the frame's index */
#define LK_CUBE_NAME "cube.fits"
#define LK_JOURNAL_NAME "journal"
/* In a product's file name, this precedes the group's number. No burst's name has a +. */
#define LK_GROUP_MARK "+g"

typedef struct lk_layout {
    char channel[LK_ID_SIZE];
    lk_path root, folders[LK_FOLDERS]; /* absolute; each of `folders` has a folder per channel */
    bool named[LK_FOLDERS]; /* whether a setting names the folder, instead of a default */
    int day_starts_minute;  /* as in `lk_output` */
    lk_open_folders opened; /* empty, except in the copy that `lk_store_open` makes */
} lk_layout;

/* The two path components that identify a burst within its channel's folders. */
typedef struct lk_burst_address {
    char day[LK_DAY_SIZE];   /* such as 20260314 */
    char name[LK_NAME_SIZE]; /* the burst's id, with ~2, ~3... if that was taken */
} lk_burst_address;

bool lk_burst_address_equal(const lk_burst_address *a, const lk_burst_address *b);

/* Sets the name for the `generation`th burst with that id: ID for 1, then ID~2, ID~3... */
void lk_burst_address_set_name(lk_burst_address *self, const char *id, int generation);

/* Why stored frames are deleted. */
typedef enum lk_deletion_cause {
    LK_DELETE_FOR_AGE,
    LK_DELETE_FOR_SPACE,
    LK_DELETION_CAUSES
} lk_deletion_cause;

/* The names, indexed by `lk_deletion_cause` and ending with NULL. */
extern const char *const lk_deletion_cause_names[LK_DELETION_CAUSES + 1];

/* Fails if two output folders are the same, or if a path is not UTF-8, which events need. */
bool lk_layout_init(lk_layout *self, const lk_output *output, const char *channel, lk_error *error);

/*
 * Sets the day under which a new burst is filed. `time` is that of its earliest frame, or NULL to
 * go by `arrival_s`. A stored burst keeps its day if `output.day_starts` changes, so look for one
 * through the index or the folders, and never by this function.
 */
void lk_layout_choose_day(const lk_layout *self, const char *time, int64_t arrival_s,
                          lk_burst_address *address);

lk_path lk_layout_channel(const lk_layout *self, lk_folder folder);
/* Returns the path of the file or folder `name` in .luckyd/CHANNEL (LK_RECORDS). */
lk_path lk_layout_record(const lk_layout *self, const char *name);
lk_path lk_layout_burst(const lk_layout *self, lk_folder folder, const lk_burst_address *address);
lk_path lk_layout_manifest(const lk_layout *self, const lk_burst_address *address, int revision);
lk_path lk_layout_frame(const lk_layout *self, lk_folder folder, const lk_burst_address *address,
                        int index);
lk_path lk_layout_cube(const lk_layout *self, const lk_burst_address *address);

/* Returns the name that a burst's bad folder has while its frames are being deleted. */
lk_path lk_layout_deleting(const lk_layout *self, const lk_burst_address *address,
                           lk_deletion_cause cause);

/* Returns the folder for a post-stage's products. */
lk_folder lk_stage_folder(lk_stage stage);

/*
 * Returns the path of a post-stage's product. `number` is the frame's index. For a stage that
 * combines frames it is the group, or LK_NO_GROUP if the burst has only one.
 */
lk_path lk_layout_product(const lk_layout *self, lk_stage stage, const lk_burst_address *address,
                          int number);

/* Removes a stage's products of a burst of `count` frames, which a new ranking has outdated. */
void lk_products_remove(const lk_layout *layout, lk_stage stage, const lk_burst_address *address,
                        int count);
