# How a folder becomes a library or a test program.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)

# Parsing these headers is most of the cost of a small file, so all folders share one copy.
set(BESRA_COMMON_HEADERS <algorithm> <array> <cmath> <filesystem> <functional> <map> <memory>
    <mutex> <numeric> <optional> <span> <string> <unordered_map> <variant> <vector>
    <fmt/format.h> <fmt/ranges.h>)
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/empty.cpp CONTENT "")
add_library(besra_headers OBJECT ${PROJECT_BINARY_DIR}/empty.cpp)
target_link_libraries(besra_headers PUBLIC fmt::fmt)
target_precompile_headers(besra_headers PRIVATE ${BESRA_COMMON_HEADERS})

# besra_library(NAME [RECURSE] [SIMD] [PUBLIC lib...] [PRIVATE lib...])
# Makes the static library besra_NAME from the current folder's .cpp files.
function(besra_library name)
  cmake_parse_arguments(ARG "RECURSE;SIMD" "" "PUBLIC;PRIVATE" ${ARGN})
  if(ARG_RECURSE)
    file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  else()
    file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  endif()
  add_library(besra_${name} STATIC ${sources} ${PROJECT_BINARY_DIR}/empty.cpp)
  target_include_directories(besra_${name} PUBLIC ${PROJECT_SOURCE_DIR}/include
                                                  ${PROJECT_SOURCE_DIR}/src)
  target_link_libraries(besra_${name} PUBLIC fmt::fmt ${ARG_PUBLIC} PRIVATE ${ARG_PRIVATE})
  # After a precompiled header, GCC 12 takes the intrinsics' optimised forms even at -O0, and fails.
  if(NOT (ARG_SIMD AND CMAKE_BUILD_TYPE STREQUAL Debug))
    target_precompile_headers(besra_${name} REUSE_FROM besra_headers)
  endif()
endfunction()

# besra_module(NAME)
# Makes libbesra_NAME.so, which is loaded on demand, from the library besra_NAME.
function(besra_module name)
  add_library(besra_${name}_module MODULE ${PROJECT_BINARY_DIR}/empty.cpp)
  set_target_properties(besra_${name}_module PROPERTIES OUTPUT_NAME besra_${name})
  target_link_libraries(besra_${name}_module PRIVATE besra_${name})
  target_link_options(besra_${name}_module PRIVATE LINKER:--undefined=besra_${name}_module
                      LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/module.map
                      LINKER:--as-needed)
  # Clang leaves the sanitizers' own symbols for the program to supply.
  if(NOT BESRA_SANITIZE)
    target_link_options(besra_${name}_module PRIVATE LINKER:--no-undefined)
  endif()
endfunction()

# besra_test(NAME lib...)
# Makes the program NAME_test from the current folder's .cpp files.
function(besra_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE besra_test_support GTest::gmock_main ${ARGN})
  target_precompile_headers(${name}_test REUSE_FROM besra_test_support)
  target_compile_options(${name}_test PRIVATE ${BESRA_TEST_OPTIONS})
  set_target_properties(${name}_test PROPERTIES
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
  gtest_discover_tests(${name}_test TEST_PREFIX ${name}. DISCOVERY_MODE PRE_TEST
                       NO_PRETTY_VALUES DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 600)
endfunction()

# Adds each folder below the current one that has a CMakeLists.txt.
function(besra_add_subfolders)
  file(GLOB lists CONFIGURE_DEPENDS */CMakeLists.txt)
  foreach(list ${lists})
    cmake_path(GET list PARENT_PATH folder)
    add_subdirectory(${folder})
  endforeach()
endfunction()
