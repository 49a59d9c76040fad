# In a wheel, the path to the library would be the builder's.
if(SKBUILD)
  return()
endif()
find_path(BESRA_ONNXRUNTIME_INCLUDE onnxruntime_cxx_api.h HINTS ${BESRA_RUNTIMES}/onnxruntime/include
          PATH_SUFFIXES onnxruntime onnxruntime/core/session)
find_library(BESRA_ONNXRUNTIME_LIBRARY onnxruntime HINTS ${BESRA_RUNTIMES}/onnxruntime/lib)
if(NOT BESRA_ONNXRUNTIME_INCLUDE OR NOT BESRA_ONNXRUNTIME_LIBRARY)
  message(STATUS "Besra: building without the ONNX Runtime back end")
  return()
endif()

besra_library(onnxruntime PUBLIC besra_network PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(besra_onnxruntime SYSTEM PRIVATE ${BESRA_ONNXRUNTIME_INCLUDE})
besra_module(onnxruntime)
# The library is loaded by name, so that a build with other providers can take its place.
cmake_path(GET BESRA_ONNXRUNTIME_LIBRARY PARENT_PATH folder)
set_target_properties(besra_onnxruntime_module PROPERTIES INSTALL_RPATH ${folder})
