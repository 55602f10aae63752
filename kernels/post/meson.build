# Each folder adds its own sources.
subdir('noise')
subdir('wavelet')
subdir('perona_malik')
subdir('ksvd')
subdir('safeguard')
subdir('sensor')
subdir('stack')
kernels_sources += files('brightness.c', 'defects.c', 'denoiser.c', '../base/post_params.c', 'stacker.c')
