kernels_sources += files('cpu.c', 'evidence.c')
cuda_sources += {'noise': files('cuda.cu')}
