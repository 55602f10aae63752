client_sources = files('header.c', 'link.c', 'parcel.c', 'roster.c', 'sender.c', 'watcher.c')
client_lib = static_library('client', client_sources,
  gnu_symbol_visibility: 'hidden',
  dependencies: io)

# It checks frames with the daemon's own code. Naming those objects keeps the rest, and the
# libraries behind it, out of a camera's process.
libluckyd = shared_library('luckyd',
  objects: [
    client_lib.extract_all_objects(recursive: false),
    io_lib.extract_objects('io/access.c', 'io/area_detector.c', 'io/clock.c', 'io/digest.c',
                           'io/log.c', 'io/mend.c', 'io/raster.c', 'io/setup.c', 'io/text.c',
                           'io/wire.c'),
    core_lib.extract_objects('core/frame.c'),
    kernels_lib.extract_objects('error.c', 'image.c'),
  ],
  dependencies: [zmq, jansson, xxhash, libm],
  version: meson.project_version(),
  install: true)

install_headers('luckyd.h')
import('pkgconfig').generate(libluckyd,
  description: 'Sends frames to luckyd so that none is lost, and receives its events')
