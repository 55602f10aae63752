kernels_sources += files('blind_pixels.c', 'fixed_pattern.c', 'pattern_filter.c', 'planes.c')
