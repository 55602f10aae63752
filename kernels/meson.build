# What both back ends compile. The CUDA module links its own copy, so it needs no symbol of ours.
kernels_shared_sources = files(
  'base/error.c',
  'base/image.c',
  'metric/clarity/combine.c',
  'metric/clarity/layout.c',
  'metric/clarity/prepare.c',
  'metric/spectral_ratio/ring.c',
)

# These let loops over pixels vectorise, and leave NaN and infinity their meaning.
vector_args = ['-fopenmp-simd', '-fno-math-errno', '-fno-trapping-math']

kernels_deps = [libm, threads, dependency('fftw3f'), cc.find_library('fftw3f_threads'),
                dependency('dl')]
kernels_sources = files(
  'backend_loader.c',
  'base/calibration.c',
  'base/queue.c',
  'metric/plan.c',
  'metric/scorer.c',
  'metric/scoring_memory.c',
  'cpu/backend.c',
  'cpu/median.c',
  'cpu/thread_pool.c',
  'metric/clarity/cpu.c',
  'metric/clarity/cpu_model.c',
  'metric/clarity/cpu_plan.c',
  'metric/clarity/cpu_score.c',
  'metric/gradient/cpu.c',
  'metric/mfgs/cpu.c',
  'metric/spectral_ratio/cpu.c',
  'rice/cpu.c',
  'screen/cpu.c',
)
cuda_sources = {
  'backend': files('cuda/backend.cu'),
  'clarity': files('metric/clarity/cuda.cu'),
  'clarity_model': files('metric/clarity/cuda_model.cu'),
  'clarity_registration': files('metric/clarity/cuda_registration.cu'),
  'clarity_score': files('metric/clarity/cuda_score.cu'),
  'correction': files('cuda/correction.cu'),
  'median': files('cuda/median.cu'),
  'mfgs': files('metric/mfgs/cuda.cu'),
  'gradient': files('metric/gradient/cuda.cu'),
  'rice': files('rice/cuda.cu'),
  'spectral_ratio': files('metric/spectral_ratio/cuda.cu'),
  'frame_stats': files('screen/cuda.cu'),
}
subdir('post')

kernels_lib = static_library('kernels', kernels_shared_sources, kernels_sources,
  c_args: ['-DLK_MODULE_DIR="@0@"'.format(module_dir), vector_args],
  gnu_symbol_visibility: 'hidden',
  # The fuzzers reach no pixel loop, and optimising those would be most of their build.
  override_options: get_option('fuzz') ? ['optimization=0'] : [],
  include_directories: root,
  dependencies: kernels_deps)
kernels = declare_dependency(link_with: kernels_lib, include_directories: root,
                             dependencies: kernels_deps)

subdir('cuda')
