#include "daemon/pipeline/arena.h"

#include <assert.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/backend.h"

bool lk_arena_open(lk_arena *self, lk_backend *backend, size_t bytes, lk_error *error)
{
    *self = (lk_arena){0};
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return lk_fail_errno(error, "cannot map %zu MiB (memory_mib)", bytes / LK_MIB);
    self->memory = memory;
    self->bytes = self->mapped_bytes = bytes;

    /* Both are only advice, for fewer page faults, and no gigabytes of pixels in a core dump. */
    madvise(memory, bytes, MADV_HUGEPAGE);
    madvise(memory, bytes, MADV_DONTDUMP);

    if (backend && !backend->ops->pin(backend, memory, bytes, error))
        return lk_fail_prefix(error, "cannot hold %zu MiB (memory_mib)", bytes / LK_MIB);
    self->backend = backend;
    return true;
}

void lk_arena_close(lk_arena *self)
{
    if (self->backend)
        self->backend->ops->unpin(self->backend, self->memory);
    if (self->memory)
        munmap(self->memory, self->mapped_bytes);
    *self = (lk_arena){0};
}

void *lk_arena_alloc(lk_arena *self, size_t bytes)
{
    if (self->count == LK_ARENA_BLOCKS)
        return NULL;
    bytes = LK_ROUND_UP(bytes, LK_ARENA_ALIGNMENT);

    size_t offset = 0;
    int at = 0;
    for (; at < self->count && self->blocks[at].offset - offset < bytes; at++)
        offset = self->blocks[at].offset + self->blocks[at].bytes;
    if (self->bytes - offset < bytes)
        return NULL;

    memmove(&self->blocks[at + 1], &self->blocks[at], (self->count - at) * sizeof self->blocks[0]);
    self->blocks[at].offset = offset;
    self->blocks[at].bytes = bytes;
    self->count++;
    self->used_bytes += bytes;
    self->touched_bytes = LK_MAX(self->touched_bytes, offset + bytes);
    return self->memory + offset;
}

void lk_arena_free(lk_arena *self, const void *block)
{
    int at = 0;
    while (at < self->count && self->memory + self->blocks[at].offset != block)
        at++;
    assert(at < self->count);

    self->used_bytes -= self->blocks[at].bytes;
    self->count--;
    memmove(&self->blocks[at], &self->blocks[at + 1], (self->count - at) * sizeof self->blocks[0]);
}

void lk_arena_drop_pages(lk_arena *self, size_t from, size_t to)
{
    const size_t page = sysconf(_SC_PAGESIZE);
    const size_t start = LK_ROUND_UP(from, page), end = to / page * page;
    if (start < end)
        madvise(self->memory + start, end - start, MADV_DONTNEED);
}

void lk_arena_trim(lk_arena *self)
{
    const bool is_pinned = self->backend && self->backend->ops != &lk_cpu_ops;
    size_t free_from = 0;
    for (int i = 0; !is_pinned && i <= self->count; i++) {
        lk_arena_drop_pages(self, free_from,
                            i < self->count ? self->blocks[i].offset : self->bytes);
        if (i < self->count)
            free_from = self->blocks[i].offset + self->blocks[i].bytes;
    }
    self->touched_bytes = free_from;
}

size_t lk_arena_stride(lk_format format)
{
    return LK_ROUND_UP(lk_format_bytes(format), LK_ARENA_ALIGNMENT);
}
