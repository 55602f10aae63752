liblucky_sources += files(
  'devices.c',
  'engine.c',
  'frame_list.c',
  'frame_reader.c',
  'job.c',
  'product_cards.c',
  'product_header.c',
  'products.c',
  'registration.c',
  'sensor_correction.c',
  'stack_preparation.c',
  'stage_queue.c',
)
