project('luckyd', 'c',
  version: '0.1.0',
  meson_version: '>= 1.0.0',
  default_options: ['c_std=c11', 'warning_level=3', 'optimization=3', 'debug=true'])

cc = meson.get_compiler('c')
module_dir = get_option('prefix') / get_option('libdir') / 'luckyd'
doc_dir = get_option('datadir') / 'doc/luckyd'
# A service's settings belong in /etc, also when its programs are in /usr/local.
settings_dir = get_option('prefix') / get_option('sysconfdir') / 'luckyd'
if settings_dir == '/usr/local/etc/luckyd'
  settings_dir = '/etc/luckyd'
endif

add_project_arguments(
  '-D_GNU_SOURCE',
  '-DLK_VERSION="@0@"'.format(meson.project_version()),
  cc.get_supported_arguments(
    '-Wshadow', '-Wstrict-prototypes', '-Wmissing-prototypes', '-Wformat=2', '-Wvla',
    '-Wno-format-truncation'),
  language: 'c')

root = include_directories('.')
libm = cc.find_library('m')
threads = dependency('threads')

subdir('kernels')
subdir('daemon')
subdir('tools')
subdir('share')
subdir('config')
subdir('systemd')
subdir('tests')

install_data('README.md', 'CONTRIBUTING.md', install_dir: doc_dir)
install_data('tools/python/README.md', install_dir: doc_dir / 'tools/python')
install_subdir('docs', install_dir: doc_dir)
install_subdir('examples', install_dir: doc_dir)

summary('CUDA back end', cuda_summary)
