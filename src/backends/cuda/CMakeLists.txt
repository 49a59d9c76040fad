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
foreach(shared core/anywhere core/iou
               detect/candidate detect/decoding detect/mask_sampling detect/overlap detect/reach
               detect/rescoring detect/sighting detect/to_source
               image/gaussian_taps image/levels)
  list(APPEND device_files ${PROJECT_SOURCE_DIR}/src/${shared}.hpp)
endforeach()
set(embedded ${CMAKE_CURRENT_BINARY_DIR}/embedded_files.cpp)
add_custom_command(
  OUTPUT ${embedded}
  COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR}/src "-DFILES=${device_files}"
          -DOUTPUT=${embedded} -P ${CMAKE_CURRENT_SOURCE_DIR}/embed.cmake
  DEPENDS ${device_files} embed.cmake
  COMMENT "Embedding the CUDA kernels"
  VERBATIM)

besra_library(cuda RECURSE PUBLIC besra_plan besra_passes CUDA::toolkit PRIVATE CUDA::nvrtc xxhash
              ${CMAKE_DL_LIBS})
target_sources(besra_cuda PRIVATE ${embedded})

# Only nvJPEG's header is needed here: the library is looked for at run time.
find_path(BESRA_NVJPEG_INCLUDE nvjpeg.h HINTS ${CUDAToolkit_INCLUDE_DIRS})
if(BESRA_NVJPEG_INCLUDE)
  target_include_directories(besra_cuda SYSTEM PRIVATE ${BESRA_NVJPEG_INCLUDE})
  set_source_files_properties(pipeline/jpeg.cpp PROPERTIES COMPILE_DEFINITIONS BESRA_NVJPEG)
else()
  message(STATUS "Besra: building without nvJPEG, so JPEG files are decoded on the CPU")
endif()

besra_module(cuda)
