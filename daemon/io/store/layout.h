/* Where one channel's files go; docs/files.md draws the tree. Read-only once made. */
#pragma once

#include "daemon/io/files.h"
#include "daemon/io/settings/settings.h"

enum { LK_DAY_SIZE = 9, LK_NAME_SIZE = LK_ID_SIZE + 16 };

typedef enum lk_folder {
    LK_GOOD_FOLDER,
    LK_BAD_FOLDER,
    LK_MANIFESTS,
    LK_RECORDS, /* the store's own: the ledger and the journal */
    LK_RECOVERED,
    LK_FOLDERS
} lk_folder;

typedef struct lk_layout {
    char channel[LK_ID_SIZE];
    lk_path root, folders[LK_FOLDERS]; /* absolute; each holds a folder per channel */
} lk_layout;

/* A burst's place below its channel's folders. */
typedef struct lk_address {
    char day[LK_DAY_SIZE];   /* 20260314 */
    char name[LK_NAME_SIZE]; /* its id, then ~2, ~3... if that was taken */
} lk_address;

/* Touches no file. Fails if two folders are one, or a path could not stand in an event. */
bool lk_layout_init(lk_layout *self, const lk_output *output, const char *channel, lk_error *error);

lk_path lk_layout_channel(const lk_layout *self, lk_folder folder);
lk_path lk_layout_burst(const lk_layout *self, lk_folder folder, const lk_address *address);
lk_path lk_layout_manifest(const lk_layout *self, const lk_address *address, int revision);

/* The name of generation 1, 2... of an id. */
void lk_address_set_name(lk_address *self, const char *id, int generation);
