# A plug-in needs only Besra's headers. Outside this tree: cmake -DBESRA_INCLUDE_DIR=...
cmake_minimum_required(VERSION 3.22)
project(yolo_plugin LANGUAGES CXX)
find_path(BESRA_INCLUDE_DIR besra/plugin.h HINTS ${PROJECT_SOURCE_DIR}/../../include REQUIRED
          NO_CMAKE_FIND_ROOT_PATH)

add_library(yolo_plugin MODULE plugin.cpp)
set_target_properties(yolo_plugin PROPERTIES CXX_STANDARD 20)
target_include_directories(yolo_plugin PRIVATE ${BESRA_INCLUDE_DIR})

include(CheckLanguage)
check_language(CUDA)
if(CMAKE_CUDA_COMPILER)
  # PTX for Turing, which the driver compiles for any later card.
  set(CMAKE_CUDA_ARCHITECTURES 75)
  enable_language(CUDA)
  target_sources(yolo_plugin PRIVATE kernel.cu)
  set_target_properties(yolo_plugin PROPERTIES CUDA_ARCHITECTURES 75 CUDA_STANDARD 17)
  target_compile_definitions(yolo_plugin PRIVATE YOLO_PLUGIN_HAS_CUDA)
endif()
