# One test for each stored checkpoint, against Transformers' results. CONTRIBUTING.md says how they
# are made.
find_package(Python COMPONENTS Interpreter)
if(NOT Python_FOUND)
  message(STATUS "The tests of stored checkpoints are left out, for want of Python")
  return()
endif()
file(GLOB archives CONFIGURE_DEPENDS *.tar.xz)
foreach(archive ${archives})
  cmake_path(GET archive STEM name)
  add_test(NAME checkpoints.${name}
           COMMAND ${Python_EXECUTABLE}
                   ${PROJECT_SOURCE_DIR}/tests/oracles/families/compare_checkpoints.py
                   --besra $<TARGET_FILE:besra_cli> ${archive})
  set_tests_properties(checkpoints.${name} PROPERTIES TIMEOUT 600)
endforeach()
