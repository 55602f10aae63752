# tools/dev/fuzz.sh links and runs these. Other builds only compile them, to keep them in step.
foreach name : ['ser', 'settings', 'wire']
  if get_option('fuzz')
    executable(name, name + '.c', dependencies: liblucky, link_args: '-fsanitize=fuzzer')
  else
    static_library('fuzz-' + name, name + '.c', dependencies: liblucky)
  endif
endforeach
