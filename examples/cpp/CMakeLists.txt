cmake_minimum_required(VERSION 3.22)
project(detect_cpp LANGUAGES CXX)
if(NOT TARGET besra::besra)
  find_package(besra 0.1 REQUIRED)
endif()

add_executable(detect_cpp detect.cpp)
target_link_libraries(detect_cpp PRIVATE besra::besra)
