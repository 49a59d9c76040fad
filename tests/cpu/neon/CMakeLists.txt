# The project of scripts/test-neon. It leaves out all that would need a library built for AArch64.
cmake_minimum_required(VERSION 3.22)
project(besra_neon LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)

set(root ${CMAKE_CURRENT_SOURCE_DIR}/../../..)
set(googletest /usr/src/googletest)
include_directories(${root}/include ${root}/src ${root}/tests)
foreach(part googletest googlemock)
  include_directories(${googletest}/${part} ${googletest}/${part}/include)
endforeach()
# The host's copies of fmt, Highway and xxHash serve as headers alone.
add_compile_options(-idirafter /usr/include -DFMT_HEADER_ONLY -ffunction-sections -Wno-psabi)

file(GLOB kernels CONFIGURE_DEPENDS ${root}/src/backends/cpu/kernels/*.cpp
     ${root}/src/backends/cpu/narrow/conversions.cpp ${root}/src/backends/cpu/narrow/dot.cpp
     ${root}/src/reference/spatial.cpp)
set_source_files_properties(${kernels} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${root}/src/backends/cpu/*.cpp ${root}/src/core/*.cpp
     ${root}/src/graph/*.cpp ${root}/src/plan/*.cpp ${root}/src/reference/*.cpp
     ${root}/src/passes/*quantization.cpp ${root}/src/detect/find_candidates.cpp
     ${root}/src/passes/constants.cpp ${root}/src/passes/counted_rows.cpp
     ${root}/src/passes/chain_max_pools.cpp ${root}/src/passes/convolve_before_upsampling.cpp
     ${root}/src/passes/sparse_convs.cpp ${root}/src/detect/sparse_head.cpp
     ${root}/src/detect/detection_graph.cpp)
list(FILTER sources EXCLUDE REGEX "/(version|cpu|host_pipeline)\\.cpp$")
add_library(besra STATIC ${sources})
target_precompile_headers(besra PRIVATE <algorithm> <filesystem> <functional> <map> <variant>
                                        <fmt/format.h> <fmt/ranges.h>)

file(GLOB tests CONFIGURE_DEPENDS ../*.cpp)
add_executable(cpu_test ${tests} ${root}/tests/support/tensors.cpp
                        ${googletest}/googletest/src/gtest-all.cc
                        ${googletest}/googlemock/src/gmock-all.cc
                        ${googletest}/googlemock/src/gmock_main.cc)
target_link_libraries(cpu_test PRIVATE besra -static -Wl,--gc-sections)
