core_lib = static_library('core',
  'core/arena.c',
  'core/burst.c',
  'core/frame.c',
  'core/judge.c',
  'core/numbering.c',
  'core/pipeline.c',
  'core/selection.c',
  gnu_symbol_visibility: 'hidden',
  dependencies: kernels)
core = declare_dependency(link_with: core_lib, dependencies: kernels)

jansson = dependency('jansson', version: '>= 2.14')
xxhash = dependency('libxxhash', version: '>= 0.8')
zmq = dependency('libzmq', version: '>= 4.3')
io_deps = [core, jansson, xxhash, zmq, dependency('cfitsio'), dependency('libconfig')]
xxhash_dispatches = cc.has_function('XXH3_128bits_dispatch', dependencies: xxhash,
                                    prefix: '#include <xxh_x86dispatch.h>')

io_lib = static_library('io',
  'io/access.c',
  'io/clock.c',
  'io/digest.c',
  'io/event.c',
  'io/files.c',
  'io/log.c',
  'io/socket.c',
  'io/text.c',
  'io/wire.c',
  'io/fits/cards.c',
  'io/fits/header.c',
  'io/fits/keywords.c',
  'io/fits/reader.c',
  'io/fits/wcs.c',
  'io/fits/writer.c',
  'io/settings/check.c',
  'io/settings/reload.c',
  'io/settings/settings.c',
  'io/settings/syntax.c',
  'io/settings/table.c',
  'io/settings/types.c',
  'io/store/delete.c',
  'io/store/frames.c',
  'io/store/journal.c',
  'io/store/layout.c',
  'io/store/ledger.c',
  'io/store/site.c',
  'io/store/store.c',
  'io/store/sweep.c',
  c_args: xxhash_dispatches ? ['-DLK_XXH_DISPATCH'] : [],
  gnu_symbol_visibility: 'hidden',
  dependencies: io_deps)
io = declare_dependency(link_with: io_lib, dependencies: io_deps)

luckyd = executable('luckyd',
  'main.c',
  'service/caretaker.c',
  'service/channel.c',
  'service/control.c',
  'service/counters.c',
  'service/daemon.c',
  'service/disks.c',
  'service/gate.c',
  'service/inlet.c',
  'service/reporter.c',
  'service/status.c',
  'service/writer.c',
  dependencies: [io, dependency('libsystemd')],
  install: true)
