kernels_shared_sources += files('bases.c', 'plan.c')
kernels_sources += files('cpu.c', 'cpu_strip.c')
cuda_sources += {'wavelet': files('cuda.cu')}
