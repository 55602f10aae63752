liblucky_sources += files(
  'device.c',
  'timed_scorer.c',
)
