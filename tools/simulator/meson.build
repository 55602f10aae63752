simulator_deps = [io, dependency('fftw3f')]
simulator_lib = static_library('simulator',
  'activity.c',
  'blur.c',
  'conditions.c',
  'glitch.c',
  'mosaic.c',
  'picture.c',
  'plane.c',
  'random.c',
  'scene.c',
  'seeing.c',
  'sensor.c',
  'simulator.c',
  'sun.c',
  'telescope.c',
  'texture.c',
  'truth.c',
  'turbulence.c',
  'warp.c',
  c_args: ['-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math'], # to let loops vectorise
  dependencies: simulator_deps)
simulator = declare_dependency(link_with: simulator_lib, dependencies: simulator_deps)
