#include "daemon/io/fits/copy.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
#include <zlib.h>

#include "daemon/io/fits/header.h"

static const size_t gunzip_step = LK_MIB;

/* Whatever is new reads as zeros. */
static bool make_room(lk_fits_copy *self, size_t size, lk_error *error)
{
    void *bytes = self->bytes ? mremap(self->bytes, self->mapped_size, size, MREMAP_MAYMOVE)
                              : mmap(NULL, size, PROT_READ | PROT_WRITE,
                                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (bytes == MAP_FAILED)
        return lk_fail_memory(error);
    self->bytes = bytes;
    self->mapped_size = size;
    return true;
}

bool lk_fits_copy_map(lk_fits_copy *self, int fd, size_t size, lk_error *error)
{
    self->size = size;
    self->padded_size = LK_ROUND_UP(size, LK_FITS_BLOCK);
    return make_room(self, self->padded_size, error) &&
           (mmap(self->bytes, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                 fd, 0) != MAP_FAILED ||
            lk_fail_errno(error, "cannot map it"));
}

static bool inflate_all(lk_fits_copy *self, gzFile stream, lk_error *error)
{
    for (int got = 1; got > 0; self->size += LK_MAX(got, 0)) {
        const size_t needed = self->size + gunzip_step + LK_FITS_BLOCK;
        if (needed > self->mapped_size && !make_room(self, needed + needed / 2, error))
            return false;
        got = gzread(stream, (char *)self->bytes + self->size, gunzip_step);
    }
    self->padded_size = LK_ROUND_UP(self->size, LK_FITS_BLOCK);

    int status;
    gzerror(stream, &status);
    if (status == Z_ERRNO)
        return lk_fail_errno(error, "cannot read it");
    return status == Z_OK ||
           lk_fail(error, "its gzip data are %s", status == Z_BUF_ERROR ? "truncated" : "damaged");
}

/* cfitsio's own stops after one member, checks no sum, and goes by any ".Z" in the path. */
bool lk_fits_copy_gunzip(lk_fits_copy *self, int fd, lk_error *error)
{
    const int own = fcntl(fd, F_DUPFD_CLOEXEC, 0);
    if (own < 0)
        return lk_fail_errno(error, "cannot read it");
    gzFile stream = gzdopen(own, "r");
    if (!stream) {
        close(own);
        return lk_fail_memory(error);
    }
    const bool ok = inflate_all(self, stream, error);
    gzclose(stream);
    return ok;
}

void lk_fits_copy_free(lk_fits_copy *self)
{
    if (self->bytes)
        munmap(self->bytes, self->mapped_size);
    *self = (lk_fits_copy){0};
}
