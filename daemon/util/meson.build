liblucky_sources += files(
  'cleanup.c',
  'clock.c',
  'digest.c',
  'files.c',
  'log.c',
  'open_folders.c',
  'snapshot.c',
  'text.c',
  'timestamp.c',
  'worker.c',
)
