/* Lists every row kernel (kernels/base/row_kernel.h), so that each back end can compile them. */
#pragma once

#include "kernels/base/backend.h"
#include "kernels/post/copy_kernels.h"
#include "kernels/post/reconstruct/equalise_kernels.h"
#include "kernels/post/reconstruct/sharpen_kernels.h"
#include "kernels/post/reconstruct/shift_and_add_kernels.h"
#include "kernels/post/sensor/blind_kernels.h"
#include "kernels/post/sensor/pattern_kernels.h"

/* Calls X(NAME) for each kernel. NAME is its function, and NAME_args the type of its arguments. */
#define LK_ROW_KERNELS(X)       \
    LK_COPY_KERNELS(X)          \
    LK_PLANE_KERNELS(X)         \
    LK_DEFECT_KERNELS(X)        \
    LK_BLIND_KERNELS(X)         \
    LK_PATTERN_KERNELS(X)       \
    LK_FRAME_KERNELS(X)         \
    LK_SHIFT_AND_ADD_KERNELS(X) \
    LK_EQUALISE_KERNELS(X)      \
    LK_SHARPEN_KERNELS(X)

#define LK_ROW_KERNEL_ID(name) name##_id,
enum { LK_ROW_KERNELS(LK_ROW_KERNEL_ID) LK_ROW_KERNEL_COUNT };

/* Queues the kernel `name` over the lk_shape `extent`. The rest initialises its arguments. */
#define LK_RUN_KERNEL(backend, name, extent, error, ...)                                          \
    (backend)->ops->post->run_row_kernel(backend, name##_id, &(name##_args){__VA_ARGS__}, extent, \
                                         error)
