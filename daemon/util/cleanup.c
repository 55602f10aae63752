#include "daemon/util/cleanup.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/util/worker.h"

enum { POLL_US = 50000 }; /* how often the thread looks whether a worker is still stuck */

typedef struct entry {
    struct entry *next;
    lk_cleanup_fn *function;
    void *object;
    max_align_t copy[];
} entry;

static struct {
    pthread_mutex_t lock;
    entry *first, *last; /* An entry stays here until its function has returned. */
    bool has_failed;     /* An object could not be queued, so those after it must stay too. */
} waiting = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The thread ends when no entry is left. */
static void *free_waiting(void *first)
{
    pthread_detach(pthread_self());
    pthread_setname_np(pthread_self(), "cleanup");
    for (entry *own = first, *next; own; own = next) {
        while (lk_worker_any_stuck())
            usleep(POLL_US);
        own->function(own->object);
        pthread_mutex_lock(&waiting.lock);
        next = waiting.first = own->next;
        free(own);
        pthread_mutex_unlock(&waiting.lock);
    }
    return NULL;
}

/* The caller holds the lock. */
static bool append(lk_cleanup_fn *function, void *object, size_t bytes)
{
    entry *added = malloc(sizeof *added + bytes);
    if (!added)
        return false;
    *added = (entry){.function = function, .object = bytes ? added->copy : object};
    memcpy(added->copy, object, bytes);
    const bool has_thread = waiting.first != NULL;
    *(has_thread ? &waiting.last->next : &waiting.first) = added;
    waiting.last = added;
    return has_thread || pthread_create(&(pthread_t){0}, NULL, free_waiting, added) == 0;
}

void lk_cleanup_value(lk_cleanup_fn *function, void *object, size_t bytes)
{
    if (!lk_cleanup_is_pending()) {
        function(object);
        return;
    }
    pthread_mutex_lock(&waiting.lock);
    waiting.has_failed = waiting.has_failed || !append(function, object, bytes);
    pthread_mutex_unlock(&waiting.lock);
}

void lk_cleanup(lk_cleanup_fn *function, void *object)
{
    if (object)
        lk_cleanup_value(function, object, 0);
}

bool lk_cleanup_is_pending(void)
{
    pthread_mutex_lock(&waiting.lock);
    const bool is_pending = lk_worker_any_stuck() || waiting.first || waiting.has_failed;
    pthread_mutex_unlock(&waiting.lock);
    return is_pending;
}
