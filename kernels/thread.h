/* For threads that wait on a condition. A change of the time of day cannot affect their waits. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "kernels/common.h"

static inline void lk_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &steady);
    pthread_condattr_destroy(&steady);
}

/* For pthread_cond_timedwait on such a condition. */
static inline struct timespec lk_deadline_after(int ms)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const int64_t ns = now.tv_nsec + ms * LK_NS_PER_MS;
    return (struct timespec){now.tv_sec + ns / LK_NS_PER_S, ns % LK_NS_PER_S};
}

/* Sets the flag that `lock` guards, wakes the thread that watches it, and waits for its end. */
static inline void lk_thread_stop(pthread_t thread, pthread_mutex_t *lock, pthread_cond_t *changed,
                                  bool *stopping)
{
    pthread_mutex_lock(lock);
    *stopping = true;
    pthread_cond_signal(changed);
    pthread_mutex_unlock(lock);
    pthread_join(thread, NULL);
}
