jansson = dependency('jansson', version: '>= 2.14')
xxhash = dependency('libxxhash', version: '>= 0.8')
zmq = dependency('libzmq', version: '>= 4.3')
liblucky_deps = [kernels, jansson, xxhash, zmq, dependency('cfitsio'), dependency('libconfig'),
                 dependency('libpng', version: '>= 1.6.22'), dependency('zlib'),
                 dependency('libarchive'), cc.find_library('resolv')] # resolv has glibc's base64
xxhash_dispatches = cc.has_function('XXH3_128bits_dispatch', dependencies: xxhash,
                                    prefix: '#include <xxh_x86dispatch.h>')

# liblucky ranks, stores and post-processes bursts. luckyd and lucky are two fronts on it.
# A folder may include only those that are listed before it.
liblucky_sources = []
subdir('util')
subdir('device')
subdir('pipeline')
subdir('formats')
subdir('config')
subdir('protocol')
subdir('archive')
subdir('post')

liblucky_archive = static_library('lucky', liblucky_sources,
  c_args: [vector_args, xxhash_dispatches ? ['-DLK_XXH_DISPATCH'] : []],
  gnu_symbol_visibility: 'hidden',
  dependencies: liblucky_deps)
liblucky = declare_dependency(link_with: liblucky_archive, dependencies: liblucky_deps)

subdir('service')
luckyd = executable('luckyd', 'main.c', service_sources,
  dependencies: [liblucky, dependency('libsystemd')],
  install: true)
