kernels_sources += files('cpu.c')
cuda_sources += {'stack': files('cuda.cu')}
