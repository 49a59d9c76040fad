cmake_minimum_required(VERSION 3.22)
project(besra VERSION 0.2.0 LANGUAGES C CXX)

option(BESRA_TESTS "Build the tests" ${PROJECT_IS_TOP_LEVEL})
option(BESRA_PYTHON "Build the Python package; it needs nanobind" OFF)
option(BESRA_WERROR "Treat compiler warnings as errors" OFF)
set(BESRA_SANITIZE "" CACHE STRING "What to give -fsanitize")
set(BESRA_RUNTIMES ${PROJECT_SOURCE_DIR}/build/runtimes CACHE PATH
    "Where `scripts/setup runtimes` puts ONNX Runtime and OpenVINO")

include(cmake/toolchain.cmake)
include(cmake/targets.cmake)

# In the order of docs/architecture.md: each folder depends only on those before it.
foreach(folder core network graph image reference lower passes detect text track heads resolve plan
               quantize formats export backends video http runtime manager eval c_api)
  add_subdirectory(src/${folder})
endforeach()
include(cmake/library.cmake)
add_subdirectory(apps)
add_subdirectory(bench)
if(BESRA_PYTHON)
  add_subdirectory(python)
endif()
include(cmake/install.cmake)

if(BESRA_TESTS)
  enable_testing()
  add_subdirectory(examples)
  add_subdirectory(tests)
endif()
