# Kernels are compiled by NVRTC when a plan is built, so this needs the toolkit's headers and
# libnvrtc, but neither nvcc nor a driver.
option(BESRA_CUDA "Build the CUDA back end if the toolkit is there" ON)
if(BESRA_CUDA)
  find_package(CUDAToolkit 12.4 QUIET)
endif()
if(NOT BESRA_CUDA OR NOT TARGET CUDA::nvrtc)
  message(STATUS "Besra: building without the CUDA back end")
  return()
endif()

file(GLOB_RECURSE device_files CONFIGURE_DEPENDS *.cu *.cuh)
list(APPEND device_files ${PROJECT_SOURCE_DIR}/src/detect/decoding.hpp)
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${device_files}"
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${device_files} embed.cmake
  COMMENT "Embedding the CUDA kernels"
  VERBATIM)

besra_library(cuda RECURSE PUBLIC besra_graph CUDA::toolkit PRIVATE CUDA::nvrtc xxhash
              ${CMAKE_DL_LIBS})
target_sources(besra_cuda PRIVATE ${embedded})
