/* For threads that wait on a condition. A change of the time of day cannot affect their waits. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "kernels/base/common.h"

static inline void lk_cond_init(pthread_cond_t *condition)
{
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &steady);
    pthread_condattr_destroy(&steady);
}

static inline int64_t lk_clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * LK_NS_PER_S + now.tv_nsec;
}

/* Steady, from an arbitrary start. */
static inline int64_t lk_clock_ns(void)
{
    return lk_clock_read_ns(CLOCK_MONOTONIC);
}

/* For pthread_cond_timedwait on such a condition. */
static inline struct timespec lk_timespec_after(int ms)
{
    const int64_t ns = lk_clock_ns() + ms * LK_NS_PER_MS;
    return (struct timespec){ns / LK_NS_PER_S, ns % LK_NS_PER_S};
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
