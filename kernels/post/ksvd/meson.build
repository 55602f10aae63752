kernels_shared_sources += files('ksvd.c')
kernels_sources += files('blas.c', 'cpu.c', 'cpu_code.c', 'cpu_train.c')
cuda_sources += {
  'ksvd': files('cuda.cu'),
  'ksvd_code': files('cuda_code.cu'),
  'ksvd_train': files('cuda_train.cu'),
}
