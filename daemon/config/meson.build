liblucky_sources += files(
  'access.c',
  'assign.c',
  'check.c',
  'output.c',
  'reload.c',
  'settings.c',
  'syntax.c',
  'table.c',
  'types.c',
  'unknown.c',
)
