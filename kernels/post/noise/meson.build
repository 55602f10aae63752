kernels_sources += files('cpu.c', 'evidence.c', 'levels.c', 'match.c', 'no_data.c')
cuda_sources += {'noise': files('cuda.cu')}
