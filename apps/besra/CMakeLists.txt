find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)

file(READ serve/page.html page)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"html(@page@)html\"" @ONLY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS serve/page.html)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(besra_cli ${sources})
set_target_properties(besra_cli PROPERTIES OUTPUT_NAME besra)
target_link_libraries(besra_cli PRIVATE besra_eval besra_manager besra_track besra_video CLI11::CLI11
                                        nlohmann_json::nlohmann_json PkgConfig::sodium)
target_include_directories(besra_cli PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
foreach(module besra_ffmpeg_module besra_http_module)
  if(TARGET ${module})
    add_dependencies(besra_cli ${module})
  endif()
endforeach()
target_precompile_headers(besra_cli REUSE_FROM besra_headers)
# CLI11 takes several times as long to compile when it is optimised, and runs once.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
