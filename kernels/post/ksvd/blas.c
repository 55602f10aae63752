#include "kernels/post/ksvd/blas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <string.h>

#define LIBRARY "libopenblas.so.0"

/* The CBLAS standard defines these values. */
enum { ROW_MAJOR = 101, AS_IS = 111, TRANSPOSED = 112 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards changes to the rest */
static int users, former_threads;
static int (*get_threads)(void);
static void (*set_threads)(int count);
static void (*sgemm)(int order, int a_form, int b_form, int m, int n, int k, float alpha,
                     const float *a, int a_pitch, const float *b, int b_pitch, float beta, float *c,
                     int c_pitch);

/*
 * As it loads, OpenBLAS starts a thread for each further core that the caller may run on. So the
 * caller is confined to one core meanwhile. The alternative, setenv, is not thread-safe.
 */
static void *open_without_threads(void)
{
    cpu_set_t allowed, one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    const bool narrowed = sched_getaffinity(0, sizeof allowed, &allowed) == 0 &&
                          sched_setaffinity(0, sizeof one, &one) == 0;
    void *library = dlopen(LIBRARY, RTLD_NOW);
    if (narrowed)
        sched_setaffinity(0, sizeof allowed, &allowed);
    return library;
}

static bool load(lk_error *error)
{
    void *library = open_without_threads();
    if (!library || !(*(void **)&set_threads = dlsym(library, "openblas_set_num_threads")) ||
        !(*(void **)&get_threads = dlsym(library, "openblas_get_num_threads")) ||
        !(*(void **)&sgemm = dlsym(library, "cblas_sgemm")))
        return lk_fail(error, "ksvd on the CPU needs OpenBLAS (the package libopenblas0): %s",
                       dlerror());
    return true;
}

bool lk_blas_load(lk_error *error)
{
    pthread_mutex_lock(&lock);
    const bool ok = sgemm || load(error);
    if (ok && users++ == 0) {
        former_threads = get_threads();
        set_threads(1);
    }
    pthread_mutex_unlock(&lock);
    return ok;
}

void lk_blas_release(void)
{
    pthread_mutex_lock(&lock);
    if (--users == 0)
        set_threads(former_threads);
    pthread_mutex_unlock(&lock);
}

void lk_blas_dot_rows(const float *a, int a_rows, const float *b, int b_rows, int length,
                      float *product)
{
    /* This is faster than OpenBLAS's clearing. */
    memset(product, 0, sizeof *product * a_rows * b_rows);
    sgemm(ROW_MAJOR, AS_IS, TRANSPOSED, a_rows, b_rows, length, 1, a, length, b, length, 1, product,
          b_rows);
}

void lk_blas_add_outer(const float *rows, int count, int length, float *sum)
{
    sgemm(ROW_MAJOR, TRANSPOSED, AS_IS, length, length, count, 1, rows, length, rows, length, 1,
          sum, length);
}
