#include "daemon/pipeline/burst_cache.h"

#include <pthread.h>
#include <stdlib.h>

static const unsigned all_stages = ~0U;

typedef struct entry {
    struct entry *next;
    lk_burst *burst;
    unsigned pending_stages;
    char key[];
} entry;

/* The list is short, since an arena holds at most LK_ARENA_BLOCKS bursts. */
struct lk_burst_cache {
    pthread_mutex_t lock;
    entry *first;
};

lk_burst_cache *lk_burst_cache_new(void)
{
    lk_burst_cache *self = calloc(1, sizeof *self);
    if (self)
        pthread_mutex_init(&self->lock, NULL);
    return self;
}

/* Returns the link to the entry that has `key` or `burst`, or else the list's last link. */
static entry **find(lk_burst_cache *self, const char *key, const lk_burst *burst)
{
    entry **link = &self->first;
    while (*link && (key ? strcmp((*link)->key, key) != 0 : (*link)->burst != burst))
        link = &(*link)->next;
    return link;
}

/* Takes `stages` off an entry's pending ones. If none is left, removes it and returns true. */
static bool release(lk_burst_cache *self, const char *key, const lk_burst *burst, unsigned stages)
{
    if (!self)
        return false;
    pthread_mutex_lock(&self->lock);
    entry **link = find(self, key, burst), *found = *link;
    if (found)
        found->pending_stages &= ~stages;
    const bool is_done = found && !found->pending_stages;
    if (is_done)
        *link = found->next;
    pthread_mutex_unlock(&self->lock);
    if (!is_done)
        return false;
    lk_burst_unref(found->burst);
    free(found);
    return true;
}

void lk_burst_cache_free(lk_burst_cache *self)
{
    if (!self)
        return;
    while (self->first)
        release(self, NULL, self->first->burst, all_stages);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

void lk_burst_cache_put(lk_burst_cache *self, const char *key, lk_burst *burst)
{
    const size_t key_size = strlen(key) + 1;
    entry *added = self ? malloc(sizeof *added + key_size) : NULL;
    release(self, key, NULL, all_stages);
    if (!added)
        return;
    added->burst = lk_burst_ref(burst);
    added->pending_stages = burst->params.post_stages;
    memcpy(added->key, key, key_size);
    pthread_mutex_lock(&self->lock);
    added->next = self->first;
    self->first = added;
    pthread_mutex_unlock(&self->lock);
}

lk_burst *lk_burst_cache_get(lk_burst_cache *self, const char *key)
{
    if (!self)
        return NULL;
    pthread_mutex_lock(&self->lock);
    const entry *found = *find(self, key, NULL);
    lk_burst *burst = found ? lk_burst_ref(found->burst) : NULL;
    pthread_mutex_unlock(&self->lock);
    return burst;
}

void lk_burst_cache_release(lk_burst_cache *self, const char *key, unsigned stages)
{
    release(self, key, NULL, stages);
}

bool lk_burst_cache_evict(lk_burst_cache *self, const lk_burst *burst)
{
    return release(self, NULL, burst, all_stages);
}
