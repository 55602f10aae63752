kernels_sources += files('cpu.c')
cuda_sources += {'noise': files('cuda.cu')}
