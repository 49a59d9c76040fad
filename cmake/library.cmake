# besra::besra, the shared library. It exports what include/besra declares, and nothing else.
add_library(besra SHARED ${PROJECT_BINARY_DIR}/empty.cpp)
add_library(besra::besra ALIAS besra)
target_compile_features(besra PUBLIC cxx_std_20)
target_include_directories(besra PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                        $<INSTALL_INTERFACE:include>)
# The C ABI never changes, so neither does the name.
set_target_properties(besra PROPERTIES SOVERSION 1)

# Nothing in the library calls the public functions, so the linker would leave them out.
foreach(folder core image track video runtime manager c_api)
  target_link_libraries(besra PRIVATE $<TARGET_OBJECTS:besra_${folder}>)
endforeach()
target_link_libraries(besra PRIVATE besra_c_api)

set(exports ${PROJECT_BINARY_DIR}/exports.map)
configure_file(cmake/exports.map.in ${exports} @ONLY)
target_link_options(besra PRIVATE LINKER:--version-script=${exports} LINKER:--no-undefined)
set_property(TARGET besra PROPERTY LINK_DEPENDS ${exports})
