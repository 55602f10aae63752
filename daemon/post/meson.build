liblucky_sources += files(
  'denoise_stage.c',
  'devices.c',
  'engine.c',
  'job.c',
  'product_cards.c',
  'products.c',
  'registration.c',
  'result.c',
  'sensor_correction.c',
  'stack_stage.c',
  'stage.c',
  'stage_queue.c',
)
