find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(besra_cli ${sources})
set_target_properties(besra_cli PROPERTIES OUTPUT_NAME besra)
target_link_libraries(besra_cli PRIVATE besra_eval CLI11::CLI11 nlohmann_json::nlohmann_json)
target_precompile_headers(besra_cli REUSE_FROM besra_headers)
# CLI11 takes several times as long to compile when it is optimised, and runs once.
set_source_files_properties(arguments.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_PRECOMPILE_HEADERS ON)
