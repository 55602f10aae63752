/*
 * Writes the frames of a burst as durable FITS files. Each file is written under its name with
 * LK_PART added, and is renamed once it is synced. The thread that stores the burst calls this.
 */
#pragma once

#include "daemon/archive/compressor.h"
#include "daemon/archive/manifest.h"
#include "kernels/cpu/thread_pool.h"

/* One file to write. */
typedef struct lk_frame_file {
    const lk_manifest_frame *frame; /* which has the path; for a cube, any of its frames */
    bool is_cube;
} lk_frame_file;

/* The caller sets every member except the last two, which start at 0. All pointers are borrowed. */
typedef struct lk_frame_files {
    const lk_burst *burst;
    lk_manifest *manifest;     /* Writing adds warnings to it, and the planes of a cube. */
    lk_open_folders *opened;   /* Writing adds the burst's own folders to it. */
    lk_compressor *compressor; /* NULL for uncompressed files */
    lk_thread_pool *writers;   /* They make headers, write and sync. May be NULL. */
    _Atomic int64_t *progress; /* It rises with each file that is created, written or synced. */
    lk_frame_file *files;
    int count;
    bool keep_part_names; /* The files replace others, so `lk_journal_replace` renames them. */
    int created, renamed; /* how many of `files` have been created, and renamed */
} lk_frame_files;

/* Writes and syncs every file. After a failure the files that were created are still there. */
bool lk_frame_files_write(lk_frame_files *self, lk_error *error);

/* Removes what `lk_frame_files_write` created. Returns whether all of it is gone. */
bool lk_frame_files_remove(lk_frame_files *self);
