client_sources = files('burst_ids.c', 'connection.c', 'header.c', 'pending_burst.c', 'sender.c',
                       'watcher.c')
client_lib = static_library('client', client_sources,
  gnu_symbol_visibility: 'hidden',
  dependencies: liblucky)

# libluckyd checks frames with the daemon's own parser. The linker takes only the objects that this
# needs from liblucky, so the rest of it and its dependencies stay out of a camera's process.
libluckyd = shared_library('luckyd',
  objects: client_lib.extract_all_objects(recursive: false),
  link_with: liblucky_archive,
  dependencies: [zmq, jansson, xxhash, libm],
  version: meson.project_version(),
  install: true)

install_headers('luckyd.h')
import('pkgconfig').generate(libluckyd,
  description: 'Sends frames to luckyd so that none is lost, and receives its events')
