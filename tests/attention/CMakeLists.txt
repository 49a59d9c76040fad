# tests/oracles/attention.py makes the archive.
besra_test(attention besra_formats besra_lower besra_passes besra_reference)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS spellings.tar.xz)
file(ARCHIVE_EXTRACT INPUT ${CMAKE_CURRENT_SOURCE_DIR}/spellings.tar.xz
     DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/spellings)
target_compile_definitions(attention_test PRIVATE BESRA_SPELLINGS="${CMAKE_CURRENT_BINARY_DIR}/spellings")
