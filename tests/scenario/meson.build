# Each file takes several modules through one situation. Its folder names the part of the daemon.
scenarios = [
  'archive/moved_folders',
  'archive/store',
  'pipeline/backpressure',
  'pipeline/burst_cache',
  'pipeline/frame_counter',
  'pipeline/frame_order',
  'pipeline/full_of_open_bursts',
  'pipeline/repeated_frames',
  'pipeline/shutdown',
  'pipeline/slow_camera',
  'pipeline/timeout',
  'pipeline/unranked',
  'post/backlog',
  'post/cached_burst',
]

# These denoise on one thread, so ThreadSanitizer, which slows them a hundredfold, leaves them out.
single_threaded = ['archive/moved_folders', 'post/backlog', 'post/cached_burst']

foreach name : scenarios
  test(name, executable(name.underscorify(), name + '.c', dependencies: test_support),
       suite: name in single_threaded ? ['scenario', 'single_threaded'] : 'scenario',
       timeout: 120, env: test_support_env)
endforeach

test('service/spool_recovery',
     executable('service_spool_recovery', 'service/spool_recovery.c',
                files('../../daemon/service/paused_bursts.c'), dependencies: test_support),
     suite: 'scenario', timeout: 120, env: test_support_env)
