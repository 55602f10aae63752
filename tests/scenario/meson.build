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

foreach name : scenarios
  test(name, executable(name, name + '.c', dependencies: test_support),
       suite: 'scenario', timeout: 120, env: test_support_env)
endforeach
