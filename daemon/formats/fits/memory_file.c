#include "daemon/formats/fits/memory_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/formats/fits/header.h"

static _Thread_local lk_memory_file *file_in_access;
static struct sigaction previous_action;
static atomic_bool avoids_signals;

static void *map_zeros(void *at, size_t size)
{
    return mmap(at, size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (at ? MAP_FIXED : 0), -1, 0);
}

bool lk_memory_file_grow(lk_memory_file *self, size_t size, lk_error *error)
{
    void *bytes = self->bytes ? mremap(self->bytes, self->mapped_size, size, MREMAP_MAYMOVE)
                              : map_zeros(NULL, size);
    if (bytes == MAP_FAILED)
        return lk_fail_memory(error);
    self->bytes = bytes;
    self->mapped_size = size;
    return true;
}

/*
 * Replaces the mapping by zeros, so that the faulting access succeeds when it is retried. Any other
 * SIGBUS goes to the handler that was there before.
 */
static void on_bus_error(int number, siginfo_t *info, void *context)
{
    lk_memory_file *self = file_in_access;
    (void)context;
    if (self && (uintptr_t)info->si_addr - (uintptr_t)self->bytes < self->mapped_size &&
        map_zeros(self->bytes, self->mapped_size) != MAP_FAILED) {
        self->faulted = true;
        return;
    }
    sigaction(number, &previous_action, NULL);
    raise(number);
}

static void catch_bus_errors(void)
{
    const struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO};
    sigaction(SIGBUS, &action, &previous_action);
}

void lk_memory_file_avoid_signals(void)
{
    avoids_signals = true;
}

static bool map_contents(lk_memory_file *self, lk_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, catch_bus_errors);
    return mmap(self->bytes, self->size, PROT_READ | PROT_WRITE,
                MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, self->fd, 0) != MAP_FAILED ||
           lk_fail_errno(error, "cannot map it");
}

/* If the file ends early, `lk_memory_file_end_access` says that it shrank. */
static bool read_contents(lk_memory_file *self, lk_error *error)
{
    ssize_t got = 1;
    for (size_t done = 0; got > 0 && done < self->size; done += got)
        got = pread(self->fd, (char *)self->bytes + done, self->size - done, (off_t)done);
    return got >= 0 || lk_fail_errno(error, "cannot read it");
}

bool lk_memory_file_map(lk_memory_file *self, int fd, size_t size, lk_error *error)
{
    if ((self->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0)
        return lk_fail_errno(error, "cannot read it");
    self->is_mapped_file = true;
    self->size = size;
    self->padded_size = LK_ROUND_UP(size, LK_FITS_BLOCK);
    return lk_memory_file_grow(self, self->padded_size, error) &&
           (avoids_signals ? read_contents : map_contents)(self, error);
}

void lk_memory_file_begin_access(lk_memory_file *self)
{
    file_in_access = self;
}

bool lk_memory_file_end_access(lk_memory_file *self, lk_error *error)
{
    file_in_access = NULL;
    /* Bytes that were cut from within the last remaining page read as zeros and raise no signal. */
    struct stat info;
    if (self->is_mapped_file && fstat(self->fd, &info) == 0 && (size_t)info.st_size < self->size)
        return lk_fail(error, "it shrank from %zu to %jd bytes while it was being read", self->size,
                       (intmax_t)info.st_size);
    return !self->faulted ||
           lk_fail(error, "it changed, or its disk failed, while it was being read");
}

void lk_memory_file_free(lk_memory_file *self)
{
    if (self->is_mapped_file)
        close(self->fd);
    if (self->bytes)
        munmap(self->bytes, self->mapped_size);
    *self = (lk_memory_file){0};
}
