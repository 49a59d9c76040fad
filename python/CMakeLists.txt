find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(_native PRIVATE besra_c_api besra_eval)
target_precompile_headers(_native PRIVATE native/native.hpp)
# The module has its own copy of the library, which must not meet a libbesra in the same process.
target_link_options(_native PRIVATE LINKER:--exclude-libs,ALL)

# A package of links, so that PYTHONPATH=build/release/python needs no installing.
set(package ${CMAKE_CURRENT_BINARY_DIR}/besra)
file(MAKE_DIRECTORY ${package})
file(GLOB files CONFIGURE_DEPENDS besra/*.py besra/*.pyi besra/py.typed)
foreach(file ${files} ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/_native${NB_SUFFIX}
             ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/besra)
  cmake_path(GET file FILENAME name)
  file(CREATE_LINK ${file} ${package}/${name} SYMBOLIC)
endforeach()
