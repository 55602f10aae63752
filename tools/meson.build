subdir('client')
subdir('monitor')
subdir('simulator')

lucky = executable('lucky',
  'cli/main.c',
  'cli/bench/bench.c',
  'cli/control.c',
  'cli/denoise.c',
  'cli/keygen.c',
  'cli/monitor.c',
  'cli/rank.c',
  'cli/select.c',
  'cli/send.c',
  'cli/simulate.c',
  'cli/status.c',
  'cli/verify/verify.c',
  'cli/watch.c',
  'cli/batch.c',
  'cli/bench/bare.c',
  'cli/bench/camera.c',
  'cli/bench/daemon.c',
  'cli/bench/post.c',
  'cli/bench/ranking.c',
  'cli/bench/resident.c',
  'cli/bench/subject.c',
  'cli/catalogue.c',
  'cli/command.c',
  'cli/conditions.c',
  'cli/courier.c',
  'cli/display.c',
  'cli/inputs.c',
  'cli/keys.c',
  'cli/listing.c',
  'cli/memo.c',
  'cli/receipt.c',
  'cli/reel.c',
  'cli/request.c',
  'cli/sequences.c',
  'cli/shard.c',
  'cli/sparkline.c',
  'cli/stages.c',
  'cli/verify/inspect.c',
  'cli/verify/live.c',
  'cli/verify/locate.c',
  link_with: client_lib,
  dependencies: [io, monitor, simulator],
  install: true)

# Built so that they stay correct, and so that the linter knows how.
foreach name : ['send', 'watch']
  executable('example-' + name, '../examples' / name + '.c',
             include_directories: 'client', link_with: libluckyd)
endforeach
