/* Writes a burst's frames as durable FITS files. */
#pragma once

#include <jansson.h>

#include "daemon/pipeline/burst.h"
#include "daemon/util/open_folders.h"
#include "kernels/cpu/thread_pool.h"

/* One file to write. */
typedef struct lk_frame_file {
    const json_t *entry; /* from the event's `frames`, with its path; for a cube, any one's */
    bool is_cube;
} lk_frame_file;

typedef struct lk_frame_files {
    const lk_burst *burst;
    lk_open_folders *opened; /* the archive's, to which the burst's own are added */
    json_t *entries;         /* the event's `frames` */
    json_t *warnings;        /* an array, to add to */
    lk_thread_pool *workers; /* that compress the files, or NULL */
    lk_thread_pool *writers; /* without those: that write a frame each, or NULL */
    _Atomic int64_t *steps;  /* counts the frames that are written, and those that are synced */
    lk_frame_file *at;
    int count;
    bool stay_parts;    /* since they replace files, which the journal sees to */
    int created, named; /* so far, from the first */
} lk_frame_files;

/* Each takes its name only when it is whole and on the disk. */
bool lk_frame_files_write(lk_frame_files *self, lk_error *error);

/* Removes what lk_frame_files_write made. Returns whether all of it is gone. */
bool lk_frame_files_remove(lk_frame_files *self);
