# Each module's test, and the sources that it needs beyond the libraries.
unit_tests = {
  'access': [],
  'arena': [],
  'blas': [],
  'cards': [],
  'client': client_sources,
  'clock': [],
  'digest': [],
  'files': [],
  'fits_reader': [],
  'fits_writer': [],
  'history': files('../../tools/monitor/history.c'),
  'listing': files('../../tools/lucky/listing.c'),
  'log': [],
  'memory': [],
  'numbering': [],
  'burst_ids': files('../../tools/libluckyd/burst_ids.c'),
  'scorer': [],
  'selection': [],
  'settings': [],
  'settings_access': [],
  'settings_changes': [],
  'setup': [],
  'wire': [],
}

foreach name, sources : unit_tests
  test(name, executable(name, name + '.c', sources, dependencies: test_support),
       suite: 'unit', env: test_support_env)
endforeach

test('simulator', executable('simulator', 'simulator.c', dependencies: [test_support, simulator]),
     suite: ['unit', 'arithmetic'], env: test_support_env, timeout: 120)
