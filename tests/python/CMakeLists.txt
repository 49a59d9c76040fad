if(NOT BESRA_PYTHON)
  message(STATUS "The Python tests are left out, for want of BESRA_PYTHON: scripts/test sets it")
  return()
endif()
find_package(Python REQUIRED COMPONENTS Interpreter)
add_test(NAME python COMMAND ${Python_EXECUTABLE} -m pytest -q -p no:cacheprovider
                             ${CMAKE_CURRENT_SOURCE_DIR})
set_tests_properties(python PROPERTIES TIMEOUT 600 ENVIRONMENT
  "PYTHONPATH=${PROJECT_BINARY_DIR}/python;BESRA_PROGRAMS=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
