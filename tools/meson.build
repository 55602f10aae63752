client_sources = files('client/connect.c', 'client/parcel.c', 'client/sender.c', 'client/watcher.c')
client_lib = static_library('client', client_sources, gnu_symbol_visibility: 'hidden', dependencies: io)

lucky = executable('lucky',
  'cli/main.c',
  'cli/bench.c',
  'cli/rank.c',
  'cli/select.c',
  'cli/send.c',
  'cli/simulate.c',
  'cli/watch.c',
  'cli/batch.c',
  'cli/command.c',
  'cli/courier.c',
  'cli/display.c',
  'cli/inputs.c',
  'cli/listing.c',
  'cli/scene.c',
  link_with: client_lib,
  dependencies: io,
  install: true)
