# In a wheel, the path to the library would be the builder's.
if(SKBUILD)
  return()
endif()
find_package(OpenVINO QUIET COMPONENTS Runtime HINTS ${BESRA_RUNTIMES}/openvino/openvino/cmake)
if(NOT OpenVINO_FOUND)
  message(STATUS "Besra: building without the OpenVINO back end")
  return()
endif()

besra_library(openvino PUBLIC besra_network PRIVATE openvino::runtime)
# OpenVINO adds definitions, which the shared precompiled header was not made with.
set_target_properties(besra_openvino PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
besra_module(openvino)
get_target_property(library openvino::runtime LOCATION)
cmake_path(GET library PARENT_PATH folder)
set_target_properties(besra_openvino_module PROPERTIES INSTALL_RPATH ${folder})
