subdir('fuzz')
if get_option('tests').disabled()
  subdir_done()
endif

# Built here, one folder below the top like the other programs, so that it finds the CUDA module.
conformance = executable('conformance-test',
  'conformance/backends.c',
  'conformance/main.c',
  'conformance/metric/check_frame_stats.c',
  'conformance/metric/check_scores.c',
  'conformance/metric/clarity_reference.c',
  'conformance/metric/clarity_tile_reference.c',
  'conformance/metric/reference.c',
  'conformance/metric/suites.c',
  'conformance/metric/test_burst.c',
  'conformance/post/fixtures.c',
  'conformance/post/ksvd.c',
  'conformance/post/ksvd_reference.c',
  'conformance/post/noise.c',
  'conformance/post/perona_malik.c',
  'conformance/post/detail_restorer.c',
  'conformance/post/reconstruct.c',
  'conformance/post/reconstruct_reference.c',
  'conformance/post/sensor.c',
  'conformance/post/stack.c',
  'conformance/post/wavelet.c',
  'conformance/rice.c',
  dependencies: [kernels, dependency('cfitsio')])
foreach suite : ['gradient', 'spectral_ratio', 'mfgs', 'clarity', 'frame_stats', 'rice',
                 'noise', 'wavelet', 'perona_malik', 'ksvd', 'detail_restorer', 'sensor', 'stack',
                 'reconstruct']
  test(suite, conformance, suite: 'conformance', verbose: true, timeout: 600,
       args: [suite, get_option('b_sanitize') == 'none' ? [] : '--quick'])
endforeach
test('conformance fails without the GPU it requires', conformance, suite: 'conformance',
     args: ['--require-gpu', '--quick'], env: {'CUDA_VISIBLE_DEVICES': ''}, should_fail: true)

cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('support')
  subdir('unit')
  subdir('scenario')
endif
