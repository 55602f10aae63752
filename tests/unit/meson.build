# A test's path is that of the module which it tests. Each is listed with the sources that it needs
# beyond the libraries.
unit_tests = {
  'archive/stored_bursts': [],
  'archive/manifest': [],
  'config/access': [],
  'config/settings': [],
  'config/settings_access': [],
  'config/settings_changes': [],
  'device/device_pool': [],
  'device/failover': [],
  'formats/fits/cards': [],
  'formats/fits/reader': [],
  'formats/fits/writer': [],
  'formats/telescope_cards': [],
  'kernels/base/queue': [],
  'kernels/metric/scorer': [],
  'kernels/post/ksvd/blas': [],
  'libluckyd/burst_ids': files('../../tools/libluckyd/burst_ids.c'),
  'libluckyd/sender': client_sources,
  'lucky/listing': files('../../tools/lucky/input/listing.c'),
  'monitor/history': files('../../tools/monitor/history.c'),
  'pipeline/arena': [],
  'pipeline/frame_counter': [],
  'pipeline/instrument_setup': [],
  'pipeline/memory_budget': [],
  'pipeline/selection': [],
  'protocol/wire': [],
  'util/digest': [],
  'util/files': [],
  'util/log': [],
  'util/timestamp': [],
  'util/snapshot': [],
  'util/worker': [],
}

foreach name, sources : unit_tests
  test(name, executable(name.underscorify(), name + '.c', sources, dependencies: test_support),
       suite: 'unit', env: test_support_env)
endforeach

test('simulator/physics',
     executable('simulator_physics', 'simulator/physics.c', dependencies: [test_support, simulator]),
     suite: ['unit', 'numerical'], env: test_support_env, timeout: 120)
