liblucky_sources += files(
  'access.c',
  'assign.c',
  'output.c',
  'parser.c',
  'reload.c',
  'settings.c',
  'syntax.c',
  'table.c',
  'types.c',
)
