# nvcc is driven directly: meson's own CUDA support misses header changes and hands nvcc flags
# (pedantic warnings, sanitizers, coverage) that its generated code cannot take.
nvcc = find_program('nvcc', '/usr/local/cuda/bin/nvcc', required: get_option('cuda'))
if not nvcc.found()
  cuda_summary = 'not built: nvcc was not found, or -Dcuda=disabled'
  subdir_done()
endif

known = run_command(nvcc, '--list-gpu-code', check: true).stdout().split()
archs = []
nvcc_args = ['-std=c++17', '-O3', '-lineinfo', '--threads=0', '-I', meson.project_source_root(),
             '-Xcompiler=-fPIC,-fvisibility=hidden,-Wall,-Wextra']
foreach arch : get_option('gpu_archs')
  if 'sm_' + arch in known
    archs += arch
    nvcc_args += '-gencode=arch=compute_@0@,code=sm_@0@'.format(arch)
  endif
endforeach
assert(archs.length() > 0, 'this nvcc knows none of the architectures in -Dgpu_archs')
# A GPU with no machine code here has the driver compile the newest PTX that is not newer than itself.
# The oldest's therefore serves every GPU between those listed, and the newest's those after them.
foreach arch : archs.length() > 1 ? [archs[0], archs[-1]] : archs
  nvcc_args += '-gencode=arch=compute_@0@,code=compute_@0@'.format(arch)
endforeach
if get_option('werror')
  nvcc_args += ['-Werror=all-warnings', '-Xcompiler=-Werror']
endif

cuda_objects = []
foreach name, source : cuda_sources
  cuda_objects += custom_target(name + '.cu.o',
    input: source, output: name + '.cu.o', depfile: name + '.cu.d',
    command: [nvcc, nvcc_args, '-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
endforeach

cuda_shared = static_library('shared', kernels_shared_sources, include_directories: root,
                             c_args: vector_args, pic: true, gnu_symbol_visibility: 'hidden',
                             override_options: ['b_sanitize=none', 'b_coverage=false'])

# The module finds cuFFT and cuBLAS in the toolkit that built it. NVIDIA's installer puts them in
# lib64 and conda in lib. A distribution's own packages put them where the loader looks anyway.
fs = import('fs')
toolkit = fs.parent(fs.parent(nvcc.full_path()))
rpath_args = []
foreach folder : [toolkit / 'lib64', toolkit / 'lib']
  if fs.exists(folder / 'libcufft.so')
    rpath_args += '-Xlinker=-rpath=' + folder
  endif
endforeach
custom_target('luckyd-cuda.so',
  input: [cuda_objects, cuda_shared.extract_all_objects(recursive: false)],
  output: 'luckyd-cuda.so',
  command: [nvcc, '-shared', '@INPUT@', '-lcufft', '-lcublas', rpath_args,
            '-Xlinker=--no-undefined', '-o', '@OUTPUT@'],
  build_by_default: true, install: true, install_dir: module_dir)

cuda_summary = 'built for sm_' + ', sm_'.join(archs)
