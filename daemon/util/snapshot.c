#include "daemon/util/snapshot.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>

struct lk_snapshot {
    lk_snapshot_type type;
    int wake_fd;

    pthread_mutex_t lock;    /* guards `value`, and changes to `version` */
    _Atomic int64_t version; /* counts the publications */
    max_align_t value[];
};

lk_snapshot *lk_snapshot_new(lk_snapshot_type type, int wake_fd, lk_error *error)
{
    lk_snapshot *self = lk_alloc_zeroed(sizeof *self + type.bytes, error);
    if (!self)
        return NULL;
    self->type = type;
    self->wake_fd = wake_fd;
    pthread_mutex_init(&self->lock, NULL);
    return self;
}

static void release(const lk_snapshot *self, const void *value)
{
    if (self->type.release)
        self->type.release(value);
}

void lk_snapshot_free(lk_snapshot *self)
{
    if (!self)
        return;
    release(self, self->value);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

void lk_snapshot_publish(lk_snapshot *self, const void *value)
{
    pthread_mutex_lock(&self->lock);
    if (self->type.retain) /* first, since the old value may hold the only other reference */
        self->type.retain(value);
    release(self, self->value);
    memcpy(self->value, value, self->type.bytes);
    self->version++;
    pthread_mutex_unlock(&self->lock);
    if (self->wake_fd != LK_NO_WAKE_FD)
        eventfd_write(self->wake_fd, 1);
}

int64_t lk_snapshot_read(lk_snapshot *self, void *copy)
{
    pthread_mutex_lock(&self->lock);
    memcpy(copy, self->value, self->type.bytes);
    if (self->type.retain)
        self->type.retain(copy);
    const int64_t version = self->version;
    pthread_mutex_unlock(&self->lock);
    return version;
}

bool lk_snapshot_refresh(lk_snapshot *self, void *copy, int64_t *version)
{
    if (*version == self->version)
        return false;
    release(self, copy);
    *version = lk_snapshot_read(self, copy);
    return true;
}
