manual_dir = get_option('prefix') / doc_dir / 'docs'

# One source for both units, so that they are hardened alike.
units = {
  'luckyd.service': {'name': 'luckyd', 'description': 'luckyd frame selection', 'gpu': ''},
  'luckyd@.service': {'name': 'luckyd-%i', 'description': 'luckyd frame selection on GPU %i',
                      'gpu': 'CUDA_VISIBLE_DEVICES=%i'},
}
foreach unit, words : units
  command = '@0@ --config @1@.conf'.format(
    get_option('prefix') / get_option('bindir') / 'luckyd', settings_dir / words['name'])
  configure_file(input: 'luckyd.service.in', output: unit,
                 configuration: words + {'command': command, 'manual': manual_dir},
                 install_dir: 'lib/systemd/system')
endforeach
configure_file(input: 'luckyd-monitor.service.in', output: 'luckyd-monitor.service',
               configuration: {'lucky': get_option('prefix') / get_option('bindir') / 'lucky',
                               'settings_dir': settings_dir, 'manual': manual_dir},
               install_dir: 'lib/systemd/system')
install_data('luckyd.sysusers', rename: 'luckyd.conf', install_dir: 'lib/sysusers.d')
