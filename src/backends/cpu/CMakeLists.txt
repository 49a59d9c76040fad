besra_library(cpu SIMD RECURSE PUBLIC besra_plan PRIVATE besra_passes besra_reference)

# Packed weights in an engine file are good only for the code that packed them.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp *.hpp)
set(hash_file ${CMAKE_CURRENT_BINARY_DIR}/source_hash.inc)
add_custom_command(
  OUTPUT ${hash_file}
  COMMAND ${CMAKE_COMMAND} -DOUTPUT=${hash_file} -P ${CMAKE_CURRENT_SOURCE_DIR}/hash_sources.cmake
  DEPENDS ${sources})
target_sources(besra_cpu PRIVATE ${hash_file})
set_source_files_properties(cpu.cpp PROPERTIES INCLUDE_DIRECTORIES ${CMAKE_CURRENT_BINARY_DIR})
