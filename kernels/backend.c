#include "kernels/backend.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/backend.h"

#define MODULE_NAME "luckyd-cuda.so"

const char *const lk_backend_names[LK_BACKEND_CHOICES + 1] = {"auto", "cuda", "cpu", NULL};

/* A program in a build tree takes that tree's module, and any other the installed one. */
static bool find_module(char path[PATH_MAX], lk_error *error)
{
    char program[PATH_MAX] = "";
    if (readlink("/proc/self/exe", program, sizeof program - 1) > 0) {
        *strrchr(program, '/') = '\0';
        snprintf(path, PATH_MAX, "%s/../kernels/cuda/" MODULE_NAME, program);
        if (access(path, F_OK) == 0)
            return true;
    }
    snprintf(path, PATH_MAX, LK_MODULE_DIR "/" MODULE_NAME);
    return access(path, F_OK) == 0 ||
           lk_fail(error, "this build has no CUDA module (%s); build with nvcc on the PATH", path);
}

static lk_backend *open_cuda(const lk_backend_options *options, lk_error *error)
{
    char found[PATH_MAX];
    const char *path = secure_getenv("LUCKYD_CUDA_MODULE");
    if (!path) {
        /* Asked first, because the module pulls in a gigabyte of libraries. */
        if (!dlopen("libcuda.so.1", RTLD_LAZY)) {
            lk_error_set(error, "no NVIDIA driver is installed (libcuda.so.1 was not found)");
            return NULL;
        }
        if (!find_module(found, error))
            return NULL;
        path = found;
    }

    /* Never unloaded: the CUDA runtime leaves threads and exit handlers behind. */
    void *module = dlopen(path, RTLD_NOW);
    const lk_backend_ops *ops = module ? dlsym(module, LK_MODULE_SYMBOL) : NULL;
    if (!ops) {
        lk_error_set(error, "cannot load the CUDA module: %s", dlerror());
        return NULL;
    }
    return ops->open(options, error);
}

lk_backend *lk_backend_open(const lk_backend_options *options, lk_error *error)
{
    error->text[0] = '\0';
    if (options->choice != LK_CPU) {
        lk_backend *cuda = open_cuda(options, error);
        if (!cuda && options->choice == LK_CUDA)
            lk_error_prefix(error, "the cuda back end cannot start");
        if (cuda || options->choice == LK_CUDA)
            return cuda;
    }
    return lk_cpu_ops.open(options, error);
}

bool lk_backend_open_spare(const lk_backend *first, int threads, lk_backend **spare,
                           lk_error *error)
{
    const lk_backend_options options = {.choice = LK_CPU, .threads = threads};
    *spare = NULL;
    return first->ops == &lk_cpu_ops || (*spare = lk_cpu_ops.open(&options, error));
}

void lk_backend_close(lk_backend *self)
{
    if (self)
        self->ops->close(self);
}

const char *lk_backend_reason(lk_backend_choice choice, const lk_error *note)
{
    if (choice != LK_AUTO)
        return "it was asked for";
    return note->text[0] ? note->text : "a usable GPU was found";
}
