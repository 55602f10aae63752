kernels_sources += files('cpu.c')
cuda_sources += {'wavelet': files('cuda.cu')}
