configure_file(input: 'luckyd.service.in', output: 'luckyd.service',
               configuration: {'bindir': get_option('prefix') / get_option('bindir')},
               install_dir: 'lib/systemd/system')
install_data('luckyd.sysusers', rename: 'luckyd.conf', install_dir: 'lib/sysusers.d')
