find_package(GTest CONFIG)
if(NOT TARGET GTest::gmock)
  message(STATUS "The tests are left out, for want of GoogleTest: scripts/test installs it")
  return()
endif()
include(GoogleTest)

# Test bodies gain nothing from optimisation, and compile three times faster without it.
set(BESRA_TEST_OPTIONS -O0)

file(GLOB support_sources CONFIGURE_DEPENDS support/*.cpp)
add_library(besra_test_support STATIC ${support_sources})
target_include_directories(besra_test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(besra_test_support PUBLIC besra_core GTest::gmock)
target_compile_options(besra_test_support PRIVATE ${BESRA_TEST_OPTIONS})
target_precompile_headers(besra_test_support PRIVATE ${BESRA_COMMON_HEADERS} <gmock/gmock.h>
                                                     <gtest/gtest.h>)
set_source_files_properties(support/files.cpp PROPERTIES
                            COMPILE_DEFINITIONS BESRA_SOURCE_DIR="${PROJECT_SOURCE_DIR}")

besra_add_subfolders()
