#include "daemon/formats/fits/copy.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/formats/fits/preamble.h"

static _Thread_local lk_fits_copy *entered;
static struct sigaction earlier_action;

static void *map_zeros(void *at, size_t size)
{
    return mmap(at, size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

bool lk_fits_copy_grow(lk_fits_copy *self, size_t size, lk_error *error)
{
    void *bytes = self->bytes ? mremap(self->bytes, self->mapped_size, size, MREMAP_MAYMOVE)
                              : map_zeros(NULL, size);
    if (bytes == MAP_FAILED)
        return lk_fail_memory(error);
    self->bytes = bytes;
    self->mapped_size = size;
    return true;
}

/* The access is tried again on return. A signal that is not ours gets what it would have got. */
static void on_bus_error(int number, siginfo_t *about, void *context)
{
    lk_fits_copy *self = entered;
    (void)context;
    if (self && (uintptr_t)about->si_addr - (uintptr_t)self->bytes < self->mapped_size &&
        map_zeros(self->bytes, self->mapped_size) != MAP_FAILED) {
        self->faulted = true;
        return;
    }
    sigaction(number, &earlier_action, NULL);
    raise(number);
}

static void catch_bus_errors(void)
{
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &earlier_action);
}

bool lk_fits_copy_map(lk_fits_copy *self, int fd, size_t size, lk_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_bus_errors);
    if ((self->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return lk_fail_errno(error, "cannot read it");
    self->is_of_file = true;
    self->size = size;
    self->padded_size = LK_ROUND_UP(size, LK_FITS_BLOCK);
    return lk_fits_copy_grow(self, self->padded_size, error) &&
           (mmap(self->bytes, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE,
                 fd, 0) != MAP_FAILED ||
            lk_fail_errno(error, "cannot map it"));
}

void lk_fits_copy_enter(lk_fits_copy *self)
{
    entered = self;
}

bool lk_fits_copy_leave(lk_fits_copy *self, lk_error *error)
{
    entered = NULL;
    /* What is cut from the last page that is left reads as zeros, and raises no signal. */
    struct stat about;
    if (self->is_of_file && fstat(self->fd, &about) == 0 && (size_t)about.st_size < self->size)
        return lk_fail(error, "it shrank from %zu to %jd bytes while it was being read", self->size,
                       (intmax_t)about.st_size);
    return !self->faulted ||
           lk_fail(error, "it changed, or its disk failed, while it was being read");
}

void lk_fits_copy_free(lk_fits_copy *self)
{
    if (self->is_of_file)
        close(self->fd);
    if (self->bytes)
        munmap(self->bytes, self->mapped_size);
    *self = (lk_fits_copy){0};
}
