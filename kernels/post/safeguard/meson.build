kernels_sources += files('cpu.c')
cuda_sources += {'safeguard': files('cuda.cu')}
