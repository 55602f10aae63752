subdir('fuzz')
if get_option('tests').disabled()
  subdir_done()
endif

# Built here, one folder below the top like the other programs, so that it finds the CUDA module.
conformance = executable('conformance-test',
  'conformance/main.c',
  'conformance/reference.c',
  'conformance/sample.c',
  'conformance/survey.c',
  'conformance/trial.c',
  dependencies: kernels)
test('conformance', conformance, suite: 'conformance', verbose: true, timeout: 600,
     args: get_option('b_sanitize') == 'none' ? [] : ['--quick'])
test('conformance fails without the GPU it requires', conformance, suite: 'conformance',
     args: ['--require-gpu', '--quick'], env: {'CUDA_VISIBLE_DEVICES': ''}, should_fail: true)

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('support')
  subdir('unit')
  subdir('scenario')
endif
