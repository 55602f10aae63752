kernels_sources += files('cpu.c')
cuda_sources += {'ksvd': files('cuda.cu')}
