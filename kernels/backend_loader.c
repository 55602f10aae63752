/* Opens the back ends of kernels/base/backend.h, and loads the CUDA module at run time. */
#include "kernels/base/backend.h"

#include <dlfcn.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/backend.h"

#define MODULE_NAME "luckyd-cuda.so"

const char *const lk_backend_names[LK_BACKEND_CHOICES + 1] = {"auto", "cuda", "cpu", NULL};

/* Finds the file that holds this code: the Python package's library, or the program. */
static bool find_own_file(char path[PATH_MAX])
{
    struct link_map *object;
    if (dladdr1(lk_backend_names, &(Dl_info){0}, (void **)&object, RTLD_DL_LINKMAP) &&
        object->l_name[0])
        return realpath(object->l_name, path) != NULL;
    /* Unlike realpath, this works for a program whose file has since been replaced. */
    memset(path, 0, PATH_MAX);
    return readlink("/proc/self/exe", path, PATH_MAX - 1) > 0;
}

/* A wheel and a build tree have a module of their own. Anything else takes the installed one. */
static bool find_module(char path[PATH_MAX], lk_error *error)
{
    static const char *const nearby[] = {".", "../kernels/cuda"};
    char own[PATH_MAX];
    if (find_own_file(own)) {
        *strrchr(own, '/') = '\0';
        for (int i = 0; i < LK_LENGTH(nearby); i++) {
            snprintf(path, PATH_MAX, "%s/%s/" MODULE_NAME, own, nearby[i]);
            if (access(path, F_OK) == 0)
                return true;
        }
    }
    snprintf(path, PATH_MAX, LK_MODULE_DIR "/" MODULE_NAME);
    return access(path, F_OK) == 0 ||
           lk_fail(error, "this build has no CUDA module (%s); build with nvcc on the PATH", path);
}

/* Sets `ops` to the module's table if there is one. Returns what lk_backend_count_gpus does. */
static int load_module(const lk_backend_ops **ops, lk_error *error)
{
    char found[PATH_MAX];
    const char *path = secure_getenv("LUCKYD_CUDA_MODULE");
    if (!path) {
        /* Asked first, because the module pulls in a gigabyte of libraries. */
        if (!dlopen("libcuda.so.1", RTLD_LAZY)) {
            lk_error_set(error, "no NVIDIA driver is installed (libcuda.so.1 was not found)");
            return 0;
        }
        if (!find_module(found, error))
            return 0;
        path = found;
    }

    /* Never unloaded: the CUDA runtime leaves threads and exit handlers behind. */
    void *module = dlopen(path, RTLD_NOW);
    *ops = module ? dlsym(module, LK_MODULE_SYMBOL) : NULL;
    if (*ops)
        return (*ops)->count_devices(error);
    lk_error_set(error, "cannot load the CUDA module: %s", dlerror());
    return -1;
}

int lk_backend_count_gpus(lk_error *error)
{
    const lk_backend_ops *ops;
    return load_module(&ops, error);
}

lk_backend *lk_backend_open(const lk_backend_options *options, lk_error *error)
{
    if (options->choice == LK_CPU)
        return lk_cpu_ops.open(options, error);
    const lk_backend_ops *ops;
    const int count = load_module(&ops, error);
    lk_backend *self = count > 0 && options->gpu < count ? ops->open(options, error) : NULL;
    if (count > 0 && options->gpu >= count)
        lk_error_set(error, "gpu = %d, but CUDA sees %d GPU%s, numbered from 0", options->gpu,
                     count, count == 1 ? "" : "s");
    if (!self)
        lk_error_prefix(error, "the cuda back end cannot start");
    return self;
}

void lk_backend_close(lk_backend *self)
{
    if (self)
        self->ops->close(self);
}
