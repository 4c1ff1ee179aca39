/* The kernel maps pages around each one that is used, so code that seldom runs is kept apart from the rest. */
SECTIONS {
  .text.stacks : {
    *(.text.*py_spy* .text.*goblin* .text.*remoteprocess* .text.*scroll* .text.*proc_maps*)
    *(.text.*gimli* .text.*addr2line* .text.*backtrace* .text.*rustc_demangle* .text.*miniz* .text.unlikely.*)
  }
  .text.patterns : { *(.text.*regex* .text.*aho_corasick*) }
} INSERT AFTER .text;
