/* Where one channel's files go; docs/files.md draws the tree. */
#pragma once

#include "daemon/config/settings.h"
#include "daemon/util/files.h"

enum { LK_DAY_SIZE = 9, LK_NAME_SIZE = LK_ID_SIZE + 16 };

/* Below the folders that the settings name: CHANNEL/DAY/NAME.json, CHANNEL/DAY/NAME/0007.fits. */
enum { LK_MANIFEST_STEPS = 3, LK_FRAME_STEPS = 4 };

#define LK_FRAME_NAME "%04d.fits" /* of its index */
#define LK_CUBE_NAME "cube.fits"
#define LK_GROUP_MARK "+g" /* between a burst's name, which has no +, and a group's number */

typedef struct lk_layout {
    char channel[LK_ID_SIZE];
    lk_path root, folders[LK_FOLDERS]; /* absolute; each holds a folder per channel */
    bool named[LK_FOLDERS];            /* by the settings, and not just implied by the root */
    lk_open_folders opened;            /* none, but in a job's own copy: see lk_store_open */
} lk_layout;

/* A burst's place below its channel's folders. */
typedef struct lk_address {
    char day[LK_DAY_SIZE];   /* 20260314 */
    char name[LK_NAME_SIZE]; /* its id, then ~2, ~3... if that was taken */
} lk_address;

bool lk_address_equal(const lk_address *a, const lk_address *b);

/* Why stored frames are deleted. */
typedef enum lk_cause { LK_FOR_AGE, LK_FOR_SPACE, LK_CAUSES } lk_cause;

/* By lk_cause, then NULL. */
extern const char *const lk_cause_names[LK_CAUSES + 1];

/* Touches no file. Fails if two folders are one, or a path could not stand in an event. */
bool lk_layout_init(lk_layout *self, const lk_output *output, const char *channel, lk_error *error);

lk_path lk_layout_channel(const lk_layout *self, lk_folder folder);
lk_path lk_layout_burst(const lk_layout *self, lk_folder folder, const lk_address *address);
lk_path lk_layout_manifest(const lk_layout *self, const lk_address *address, int revision);
lk_path lk_layout_frame(const lk_layout *self, lk_folder folder, const lk_address *address,
                        int index);
lk_path lk_layout_cube(const lk_layout *self, const lk_address *address);

/* The folder for a post-stage's products. */
lk_folder lk_stage_folder(lk_stage stage);
/* `number` is a frame's index. For the stack it is a group, or LK_NO_GROUP if there is only one. */
lk_path lk_layout_product(const lk_layout *self, lk_stage stage, const lk_address *address,
                          int number);

/* Where a burst's bad folder is moved while its frames are deleted. */
lk_path lk_layout_doomed(const lk_layout *self, const lk_address *address, lk_cause cause);

/* The name of generation 1, 2... of an id. */
void lk_address_set_name(lk_address *self, const char *id, int generation);
