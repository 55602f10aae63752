liblucky_sources += files(
  'device.c',
  'device_pool.c',
  'failover.c',
  'timed_rice.c',
  'timed_scorer.c',
)
