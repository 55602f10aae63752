assets = custom_target('monitor-assets',
  input: files('page/index.html', 'page/icon.svg', 'page/style.css', 'page/channel.js',
               'page/charts.js', 'page/dom.js', 'page/format.js', 'page/main.js'),
  output: 'assets.c',
  command: [embed, 'lk_monitor_assets', '@INPUT@'],
  capture: true)

microhttpd = dependency('libmicrohttpd', version: '>= 0.9.71')
monitor_lib = static_library('monitor',
  'address.c',
  'manifest_scan.c',
  'subscriber.c',
  'history.c',
  'prometheus.c',
  'server.c',
  'state.c',
  assets,
  dependencies: [liblucky, microhttpd])
monitor = declare_dependency(link_with: [monitor_lib, client_lib], dependencies: [liblucky, microhttpd])
