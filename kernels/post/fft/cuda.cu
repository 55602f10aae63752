/* The CUDA back end's lk_fft_ops, through cuFFT. */
#include <stdlib.h>

#include "kernels/cuda/kernel_api.cuh"

namespace
{

struct fft {
    size_t bins; /* of a plane */
    int batch;
    lk_cuda_transform forward, inverse;
};

void close_fft(void *argument)
{
    fft *self = static_cast<fft *>(argument);
    self->forward.destroy();
    self->inverse.destroy();
    free(self);
}

void *open_fft(lk_backend *backend, lk_shape shape, int batch, lk_error *error)
{
    const cudaStream_t stream = lk_cuda_queue_of(backend).stream;
    fft *self = lk_cuda_new_state<fft>(error);
    if (!self)
        return nullptr;
    self->bins = lk_fft_bins(shape);
    self->batch = batch;
    if (self->forward.make(stream, shape, CUFFT_R2C, batch, error) &&
        self->inverse.make(stream, shape, CUFFT_C2R, batch, error))
        return self;
    close_fft(self);
    return nullptr;
}

bool run(void *argument, lk_fft_direction direction, void *planes, int count, lk_error *error)
{
    const fft &self = *static_cast<fft *>(argument);
    bool ok = true;
    for (int first = 0; ok && first < count; first += self.batch) {
        cufftComplex *bins = static_cast<cufftComplex *>(planes) + first * self.bins;
        ok = lk_cuda_check(direction == LK_FFT_FORWARD
                               ? cufftExecR2C(self.forward.handle, &bins->x, bins)
                               : cufftExecC2R(self.inverse.handle, bins, &bins->x),
                           "transform", error);
    }
    return ok;
}

} // namespace

const lk_fft_ops lk_cuda_fft = {open_fft, close_fft, run, 4096};
