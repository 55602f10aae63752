# The man pages and completion scripts are written from what the built programs print, so that they
# cannot go stale. ThreadSanitizer's programs do not start on every kernel, and nobody installs them.
if not meson.can_run_host_binaries() or get_option('b_sanitize') != 'none'
  subdir_done()
endif

man_dir = get_option('mandir')
bash_dir = get_option('datadir') / 'bash-completion/completions'
custom_target('manual',
  input: ['lucky.1.in', 'luckyd.conf.5.in', 'luckyd.8.in', 'bash.in', 'bash.in', 'zsh.in'],
  output: ['lucky.1', 'luckyd.conf.5', 'luckyd.8', 'lucky', 'luckyd', '_lucky'],
  install_dir: [man_dir / 'man1', man_dir / 'man5', man_dir / 'man8', bash_dir, bash_dir,
                get_option('datadir') / 'zsh/site-functions'],
  command: [find_program('python3'), '-B', files('generate.py'), luckyd, lucky, settings_dir,
            get_option('prefix') / doc_dir, '--templates', '@INPUT@', '--outputs', '@OUTPUT@'],
  depend_files: ['declared.py', 'roff.py', 'shells.py'],
  install: true)
