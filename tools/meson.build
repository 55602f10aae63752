embed = find_program('embed.sh')

subdir('libluckyd')
subdir('monitor')
subdir('simulator')

report_style = custom_target('report-style',
  input: 'lucky/commands/report/style.css',
  output: 'report_style.c',
  command: [embed, 'lk_report_style', '@INPUT@'],
  capture: true)

# commands/ has a file or a folder for each subcommand. They share input/, which reads bursts from
# files, and client/, which talks to a daemon.
lucky = executable('lucky',
  'lucky/command.c',
  'lucky/display.c',
  'lucky/main.c',
  'lucky/output_file.c',
  'lucky/client/control_request.c',
  'lucky/client/keys.c',
  'lucky/client/paced_sender.c',
  'lucky/commands/bench/baselines.c',
  'lucky/commands/bench/bench.c',
  'lucky/commands/bench/cameras.c',
  'lucky/commands/bench/compression.c',
  'lucky/commands/bench/daemon.c',
  'lucky/commands/bench/post.c',
  'lucky/commands/bench/ranking.c',
  'lucky/commands/bench/reconstruct.c',
  'lucky/commands/bench/timing.c',
  'lucky/commands/bench/child_daemon.c',
  'lucky/commands/calibrate.c',
  'lucky/commands/control.c',
  'lucky/commands/denoise.c',
  'lucky/commands/export/alignment.c',
  'lucky/commands/export/export.c',
  'lucky/commands/export/frames.c',
  'lucky/commands/export/picture.c',
  'lucky/commands/export/products.c',
  'lucky/commands/export/scene_tracker.c',
  'lucky/commands/keygen.c',
  'lucky/commands/monitor.c',
  'lucky/commands/rank.c',
  'lucky/commands/reconstruct.c',
  'lucky/commands/report/page.c',
  'lucky/commands/report/pictures.c',
  'lucky/commands/report/plots.c',
  'lucky/commands/report/records.c',
  'lucky/commands/report/report.c',
  'lucky/commands/report/rows.c',
  'lucky/commands/report/summaries.c',
  'lucky/commands/report/table.c',
  'lucky/commands/select/digest_cache.c',
  'lucky/commands/select/same_settings.c',
  'lucky/commands/select/select.c',
  'lucky/commands/select/stages.c',
  'lucky/commands/send.c',
  'lucky/commands/simulate.c',
  'lucky/commands/status.c',
  'lucky/commands/verify/file_checks.c',
  'lucky/commands/verify/paths.c',
  'lucky/commands/verify/verify.c',
  'lucky/commands/watch.c',
  'lucky/input/archive_input.c',
  'lucky/input/archive_masters.c',
  'lucky/input/batch.c',
  'lucky/input/cache.c',
  'lucky/input/file_source.c',
  'lucky/input/header_cache.c',
  'lucky/input/inputs.c',
  'lucky/input/listing.c',
  'lucky/input/shard.c',
  'lucky/input/stored_settings.c',
  report_style,
  link_with: client_lib,
  dependencies: [liblucky, monitor, simulator, dependency('libtiff-4')],
  install: true)

# What the Python package loads for arrays and archives. It needs no header of Python's.
shared_module('luckyd-python',
  'lucky/input/file_source.c',
  'python/library/archive.c',
  'python/library/arrays.c',
  'python/library/call.c',
  'python/library/entry.c',
  name_prefix: '',
  gnu_symbol_visibility: 'hidden',
  dependencies: liblucky,
  install: true, install_dir: module_dir)

# Built so that they stay correct, and so that the linter knows how.
foreach name : ['send', 'watch']
  executable('example-' + name, '../examples' / name + '.c',
             include_directories: 'libluckyd', link_with: libluckyd)
endforeach
