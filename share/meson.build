# The man pages and completion scripts are written from what the built programs print, so that they
# cannot go stale. ThreadSanitizer's programs do not start on every kernel, and nobody installs them.
if not meson.can_run_host_binaries() or get_option('b_sanitize') != 'none'
  subdir_done()
endif

generate = [find_program('python3'), files('generate.py'), luckyd, lucky, settings_dir,
            get_option('prefix') / doc_dir, '--templates', '@INPUT@', '--outputs', '@OUTPUT@']

bash_dir = get_option('datadir') / 'bash-completion/completions'
custom_target('completion', command: generate,
  input: ['completion/bash.in', 'completion/bash.in', 'completion/zsh.in'],
  output: ['lucky', 'luckyd', '_lucky'],
  install: true, install_dir: [bash_dir, bash_dir, get_option('datadir') / 'zsh/site-functions'])

scdoc = find_program('scdoc', required: false, native: true)
summary('Man pages', scdoc.found() ? 'yes' : 'no, as scdoc is not installed')
foreach page : scdoc.found() ? ['lucky.1', 'luckyd.conf.5', 'luckyd.8'] : []
  filled = custom_target(command: generate, input: 'man' / page + '.scd', output: page + '.scd')
  custom_target(command: scdoc, input: filled, feed: true, output: page, capture: true,
    install: true, install_dir: get_option('mandir') / 'man' + page.split('.')[-1])
endforeach
