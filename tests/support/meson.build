support_lib = static_library('test_support',
  'check.c',
  'pipeline_fixture.c',
  'scratch.c',
  dependencies: [liblucky, cmocka])
test_support = declare_dependency(link_with: support_lib, dependencies: [liblucky, cmocka])

# Left to itself, UBSan prints its finding and lets the test pass.
test_support_env = {'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1'}

shared_module('faulty-gpu', 'faulty_gpu.c', name_prefix: '', dependencies: kernels)
shared_module('limited-file-system', 'limited_file_system.c', name_prefix: '',
              override_options: ['b_sanitize=none'])
shared_module('watched-files', 'watched_files.c', name_prefix: '', dependencies: dependency('dl'),
              override_options: ['b_sanitize=none'])
