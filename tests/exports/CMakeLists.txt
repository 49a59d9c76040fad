# One test for each stored export. CONTRIBUTING.md says how they are made.
find_package(Python COMPONENTS Interpreter)
if(NOT Python_FOUND)
  message(STATUS "The tests of stored exports are left out, for want of Python")
  return()
endif()
file(GLOB archives CONFIGURE_DEPENDS *.tar.xz)
foreach(archive ${archives})
  cmake_path(GET archive STEM name)
  add_test(NAME exports.${name}
           COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/oracles/families/compare.py
                   --besra $<TARGET_FILE:besra_cli> ${archive})
  set_tests_properties(exports.${name} PROPERTIES TIMEOUT 600)
endforeach()
