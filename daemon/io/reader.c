#include "daemon/io/reader.h"

#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "daemon/io/files.h"
#include "daemon/io/fits/reader.h"
#include "daemon/io/ser/reader.h"

/* It has one of the two. */
struct lk_reader {
    lk_fits_reader *fits;
    lk_ser_reader *ser;
};

/* By its first bytes if they tell, and otherwise by its name: SER's writers sign as they like. */
static bool is_ser(int fd, const char *path)
{
    char start[16] = "";
    const char *ending = strrchr(path, '.');
    if (pread(fd, start, sizeof start - 1, 0) < 0 || strncmp(start, "SIMPLE", 6) == 0)
        return false;
    return strstr(start, "-RECORDER") || (ending && strcasecmp(ending, ".ser") == 0);
}

static bool open_either(lk_reader *self, const char *path, lk_byte_order ser_order, lk_error *error)
{
    const int fd = lk_open_input(path, error);
    if (fd < 0)
        return false;
    if (is_ser(fd, path))
        return (self->ser = lk_ser_open(fd, ser_order, error)) != NULL;
    close(fd);
    if (strcasestr(basename(path), ".ser.gz"))
        return lk_fail(error, "a SER file cannot be read while it is compressed; gunzip it");
    return (self->fits = lk_fits_open(path, error)) != NULL;
}

lk_reader *lk_reader_open(const char *path, lk_byte_order ser_order, lk_error *error)
{
    lk_reader *self = calloc(1, sizeof *self);
    if (self ? open_either(self, path, ser_order, error) : lk_fail_memory(error))
        return self;
    free(self);
    return NULL;
}

void lk_reader_close(lk_reader *self)
{
    if (!self)
        return;
    lk_fits_close(self->fits);
    lk_ser_close(self->ser);
    free(self);
}

lk_contents lk_reader_contents(const lk_reader *self)
{
    if (self->ser)
        return lk_ser_contents(self->ser);
    return (lk_contents){lk_fits_format(self->fits), lk_fits_raster(self->fits),
                         lk_fits_frame_count(self->fits)};
}

const char *lk_reader_damage(const lk_reader *self)
{
    return self->fits ? lk_fits_damage(self->fits) : NULL;
}

const char *lk_reader_warning(const lk_reader *self)
{
    return self->ser ? lk_ser_warning(self->ser) : NULL;
}

bool lk_reader_read(lk_reader *self, int64_t number, void *pixels, lk_frame *frame, lk_error *error)
{
    return self->ser ? lk_ser_read(self->ser, number, pixels, frame, error)
                     : lk_fits_read(self->fits, number, pixels, frame, error);
}
