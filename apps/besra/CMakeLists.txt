find_package(CLI11 REQUIRED)

pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

file(READ serve/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"html(@page@)html\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS serve/page.html)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX /main.cpp$)
add_library(besra_commands STATIC ${sources})
target_link_libraries(besra_commands PUBLIC besra_eval besra_manager besra_track besra_video
                                     PRIVATE CLI11::CLI11 PkgConfig::sodium)
target_include_directories(besra_commands PUBLIC . PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_precompile_headers(besra_commands REUSE_FROM besra_headers)

add_executable(besra_cli main.cpp)
set_target_properties(besra_cli PROPERTIES OUTPUT_NAME besra)
target_link_libraries(besra_cli PRIVATE besra_commands)
foreach(module besra_ffmpeg_module besra_http_module)
  if(TARGET ${module})
    add_dependencies(besra_cli ${module})
  endif()
endforeach()
# CLI11 takes several times as long to compile when it is optimised, and runs once.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
