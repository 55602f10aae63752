liblucky_sources += files(
  'area_detector.c',
  'event.c',
  'lenient_json.c',
  'preview.c',
  'socket.c',
  'wire.c',
)
