kernels_shared_sources += files('registration.c')
kernels_sources += files('cpu.c')
cuda_sources += {'stack': files('cuda.cu')}
