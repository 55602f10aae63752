/* Timed waits that a change of the time of day cannot stretch or cut short. */
#pragma once

#include <pthread.h>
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
