# CONTRIBUTING.md says how the stored exports are made.
besra_test(exports besra_runtime)
target_compile_definitions(exports_test PRIVATE BESRA_UNPACKED_EXPORTS="${CMAKE_CURRENT_BINARY_DIR}")
file(GLOB edited torchvision-*.tar.xz mmdeploy-faster-r-cnn.tar.xz)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${edited})
foreach(archive ${edited})
  cmake_path(GET archive STEM name)
  file(ARCHIVE_EXTRACT INPUT ${archive} DESTINATION ${CMAKE_CURRENT_BINARY_DIR}/${name})
endforeach()

# One test for each export, against its framework's results.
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

# Two-stage detectors reach another runtime by a way of their own, and so do text inputs: see
# docs/runtimes.md.
if(TARGET besra_onnxruntime_module)
  foreach(name torchvision-faster-r-cnn torchvision-mask-r-cnn owl-vit grounding-dino
               yolo-world-fixed)
    add_test(NAME exports.${name}.onnxruntime
             COMMAND ${Python_EXECUTABLE} ${PROJECT_SOURCE_DIR}/tests/oracles/families/compare.py
                     --besra $<TARGET_FILE:besra_cli> ${CMAKE_CURRENT_SOURCE_DIR}/${name}.tar.xz
                     --backend=onnxruntime)
  endforeach()
endif()
