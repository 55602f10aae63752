/* The settings of the `output` group, and the folders that they imply. Any thread may use them. */
#pragma once

#include "daemon/util/files.h"

/* The size of a folder's setting. It leaves space within `PATH_MAX` for every path below it. */
enum { LK_FOLDER_SIZE = 1024 };

/* The folder in the root that holds the archive's index, journal and backlog. */
#define LK_RECORDS_NAME ".luckyd"

typedef enum lk_folder {
    LK_GOOD_FOLDER,
    LK_BAD_FOLDER,
    LK_MANIFESTS,
    LK_RECORDS, /* `LK_RECORDS_NAME`, which no setting can move */
    LK_RECOVERED,
    LK_DENOISED,
    LK_STACKED,
    LK_RECONSTRUCTED,
    LK_FOLDERS
} lk_folder;

/* The last folders are those of the post-stages' products. */
enum { LK_PRODUCT_FOLDERS = LK_FOLDERS - LK_DENOISED };

/* How frames are put in files. All zeros means one uncompressed frame in each file. */
typedef struct lk_packing {
    bool cube, compressed;
    int threads; /* how many compress or write a burst; 0 chooses by the number of cores */
} lk_packing;

typedef struct lk_output {
    char root[LK_FOLDER_SIZE];
    /* Each of these paths may be empty, which stands for the folder of that name in `root`. */
    char good[LK_FOLDER_SIZE], bad[LK_FOLDER_SIZE], manifests[LK_FOLDER_SIZE];
    char recovered[LK_FOLDER_SIZE], denoised[LK_FOLDER_SIZE], stacked[LK_FOLDER_SIZE];
    char reconstructed[LK_FOLDER_SIZE];
    int day_starts_minute; /* when a new day's folders begin, from midnight UTC */
    lk_packing packing;
    int min_free_mib, warn_minutes;
} lk_output;

/*
 * Gives the absolute paths of the root and of each `lk_folder`, and in `is_named` whether a folder
 * has a setting of its own. It touches no file. It fails if two folders have the same path, or if a
 * path is not UTF-8 and so could not appear in an event.
 */
bool lk_output_resolve(const lk_output *self, lk_path *root, lk_path folders[LK_FOLDERS],
                       bool is_named[LK_FOLDERS], lk_error *error);
