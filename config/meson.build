meson.add_install_script('install.sh', files('luckyd.conf'), settings_dir / 'luckyd.conf')
install_data('local.conf', 'luckyd.conf', 'solar.conf', install_dir: doc_dir / 'examples')
