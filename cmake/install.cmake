# What `cmake --install`, the .deb and the wheel hold.

# The modules under `folder`. They are loaded on demand, from beside the code that asks for them.
function(besra_find_modules folder result)
  get_directory_property(targets DIRECTORY ${folder} BUILDSYSTEM_TARGETS)
  foreach(target ${targets})
    get_target_property(type ${target} TYPE)
    get_target_property(source ${target} SOURCE_DIR)
    string(FIND ${source} ${PROJECT_SOURCE_DIR}/src/ position)
    if(type STREQUAL MODULE_LIBRARY AND position EQUAL 0)
      list(APPEND ${result} ${target})
    endif()
  endforeach()
  get_directory_property(folders DIRECTORY ${folder} SUBDIRECTORIES)
  foreach(inner ${folders})
    besra_find_modules(${inner} ${result})
  endforeach()
  set(${result} ${${result}} PARENT_SCOPE)
endfunction()

set(modules)
besra_find_modules(${PROJECT_SOURCE_DIR} modules)
# A toolkit such as CUDA is seldom on the loader's path.
set_property(TARGET ${modules} PROPERTY INSTALL_RPATH_USE_LINK_PATH ON)
# CMake would otherwise pad the path with an empty entry, which stands for the current folder.
set_property(TARGET ${modules} PROPERTY BUILD_WITH_INSTALL_RPATH ON)
add_custom_target(besra_installed)
add_dependencies(besra_installed besra_cli ${modules})

if(SKBUILD)
  add_dependencies(besra_installed _native)
  # Where NVIDIA's own wheels put NVRTC, for CUDA 13 and 12.
  set_property(TARGET ${modules} PROPERTY INSTALL_RPATH $ORIGIN/../nvidia/cu13/lib
                                                        $ORIGIN/../nvidia/cuda_nvrtc/lib)
  install(TARGETS _native besra_cli ${modules} DESTINATION besra)
  return()
endif()

add_dependencies(besra_installed besra)
# Always bin and lib: the program looks for the modules in ../lib.
install(TARGETS besra EXPORT besra LIBRARY DESTINATION lib)
install(TARGETS besra_cli RUNTIME DESTINATION bin)
foreach(module ${modules})
  # No distribution has these runtimes, so their modules stay out of the package.
  set(component Unspecified)
  if(module MATCHES "onnxruntime|openvino")
    set(component runtimes)
  endif()
  install(TARGETS ${module} LIBRARY DESTINATION lib COMPONENT ${component})
endforeach()
install(DIRECTORY include/besra DESTINATION include)
install(FILES LICENSE NOTICE DESTINATION share/doc/besra)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(besra-config-version.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT besra NAMESPACE besra:: FILE besra-config.cmake DESTINATION lib/cmake/besra)
install(FILES ${PROJECT_BINARY_DIR}/besra-config-version.cmake DESTINATION lib/cmake/besra)
configure_file(cmake/besra.pc.in besra.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/besra.pc DESTINATION lib/pkgconfig)

if(PROJECT_IS_TOP_LEVEL)
  set(CPACK_GENERATOR DEB)
  set(CPACK_INSTALL_CMAKE_PROJECTS ${PROJECT_BINARY_DIR} besra Unspecified /)
  set(CPACK_PACKAGE_CONTACT "The Besra authors")
  set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Inference engine for object detectors")
  set(CPACK_PACKAGE_DESCRIPTION "The besra command, and the library with its C and C++ headers.")
  set(CPACK_STRIP_FILES ON)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_PACKAGE_SECTION libs)
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "libcurl4, fonts-noto-cjk, libheif-plugin-libde265")
  include(CPack)
endif()
