kernels_sources += files('cpu.c')
cuda_sources += {'perona_malik': files('cuda.cu')}
