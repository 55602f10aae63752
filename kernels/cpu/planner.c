#include "kernels/cpu/planner.h"

#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void lk_planner_lock(void)
{
    pthread_mutex_lock(&lock);
}

void lk_planner_unlock(void)
{
    pthread_mutex_unlock(&lock);
}
