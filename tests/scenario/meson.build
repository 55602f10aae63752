scenarios = [
  'any_order',
  'full_of_open_bursts',
  'moved_folders',
  'repeats',
  'running_behind',
  'running_numbers',
  'sealing',
  'slow_camera',
  'storing',
  'time_out',
  'unranked',
  'waiting_for_room',
]

# These denoise on one thread, which ThreadSanitizer slows a hundredfold for nothing.
denoising = ['moved_folders', 'running_behind']

foreach name : scenarios
  test(name, executable(name, name + '.c', dependencies: test_support),
       suite: name in denoising ? ['scenario', 'denoising'] : 'scenario',
       timeout: 120, env: test_support_env)
endforeach
