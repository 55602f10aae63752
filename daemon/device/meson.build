liblucky_sources += files(
  'device.c',
  'failover.c',
  'timed_scorer.c',
)
