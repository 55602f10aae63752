#include "daemon/formats/decompress.h"

#include <bzlib.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "daemon/formats/lzw.h"

/* It has `gzip`, or else `file` and one of the two after it. */
struct lk_decompressor {
    gzFile gzip;
    FILE *file;
    BZFILE *bzip2; /* NULL again after the last stream */
    lk_lzw *lzw;
    bool has_whole_stream; /* of bzip2, after which other bytes are only padding */
};

lk_compression lk_compression_of(const char start[2])
{
    return memcmp(start, "\x1f\x8b", 2) == 0   ? LK_GZIP
           : memcmp(start, "BZ", 2) == 0       ? LK_BZIP2
           : memcmp(start, "\x1f\x9d", 2) == 0 ? LK_COMPRESS
                                               : LK_UNCOMPRESSED;
}

/* Takes the descriptor. */
static bool start(lk_decompressor *self, int fd, lk_compression compression, lk_error *error)
{
    if (compression == LK_GZIP ? !(self->gzip = gzdopen(fd, "r"))
                               : !(self->file = fdopen(fd, "r"))) {
        close(fd);
        return lk_fail_memory(error);
    }
    if (compression == LK_COMPRESS)
        return (self->lzw = lk_lzw_new(self->file, error)) != NULL;
    return compression == LK_GZIP ||
           (self->bzip2 = BZ2_bzReadOpen(NULL, self->file, 0, 0, NULL, 0)) || lk_fail_memory(error);
}

lk_decompressor *lk_decompressor_open(int fd, lk_compression compression, lk_error *error)
{
    lk_decompressor *self = calloc(1, sizeof *self);
    const int own = self ? fcntl(fd, F_DUPFD_CLOEXEC, 0) : -1;
    if (own >= 0 ? start(self, own, compression, error) : lk_fail_errno(error, "cannot read it"))
        return self;
    lk_decompressor_close(self);
    return NULL;
}

void lk_decompressor_close(lk_decompressor *self)
{
    if (!self)
        return;
    if (self->gzip)
        gzclose(self->gzip);
    BZ2_bzReadClose(NULL, self->bzip2);
    free(self->lzw);
    if (self->file)
        fclose(self->file);
    free(self);
}

static ssize_t read_gzip(gzFile stream, void *bytes, unsigned size, lk_error *error)
{
    const int got = gzread(stream, bytes, size);
    int status;
    gzerror(stream, &status);
    if (status == Z_OK)
        return got;
    if (status == Z_ERRNO)
        lk_error_set_errno(error, "cannot read it");
    else
        lk_error_set(error, "its gzip data are %s",
                     status == Z_BUF_ERROR ? "truncated" : "damaged");
    return -1;
}

/* Parallel compressors write several streams, one after another. Returns bzip2's status. */
static int open_next_bzip2_stream(lk_decompressor *self)
{
    char ahead[BZ_MAX_UNUSED];
    void *unused;
    int count, status;
    BZ2_bzReadGetUnused(&status, self->bzip2, &unused, &count);
    memcpy(ahead, unused, count);
    BZ2_bzReadClose(NULL, self->bzip2);
    self->bzip2 = NULL;
    self->has_whole_stream = true;
    if (count > 0 || ungetc(getc(self->file), self->file) != EOF)
        self->bzip2 = BZ2_bzReadOpen(&status, self->file, 0, 0, ahead, count);
    return status;
}

static ssize_t read_bzip2(lk_decompressor *self, void *bytes, unsigned size, lk_error *error)
{
    int status = BZ_OK, got = 0;
    while (self->bzip2 && status == BZ_OK && got == 0) {
        got = BZ2_bzRead(&status, self->bzip2, bytes, (int)size);
        if (status == BZ_STREAM_END)
            status = open_next_bzip2_stream(self);
    }
    if (status == BZ_OK || (status == BZ_DATA_ERROR_MAGIC && self->has_whole_stream))
        return got;
    if (status == BZ_IO_ERROR || status == BZ_MEM_ERROR)
        lk_error_set_errno(error, "cannot read it");
    else
        lk_error_set(error, "its bzip2 data are %s",
                     status == BZ_UNEXPECTED_EOF ? "truncated" : "damaged");
    return -1;
}

ssize_t lk_decompressor_read(lk_decompressor *self, void *bytes, unsigned size, lk_error *error)
{
    return self->gzip  ? read_gzip(self->gzip, bytes, size, error)
           : self->lzw ? lk_lzw_read(self->lzw, bytes, size, error)
                       : read_bzip2(self, bytes, size, error);
}
