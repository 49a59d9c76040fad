besra_library(formats RECURSE PUBLIC besra_text besra_resolve)
include(schemas.cmake)
target_link_libraries(besra_formats PRIVATE besra_schemas)

# libcurl is loaded on the first download, so only its headers are needed here.
find_package(CURL 7.85 REQUIRED)
find_package(nlohmann_json REQUIRED)
target_include_directories(besra_formats SYSTEM PRIVATE ${CURL_INCLUDE_DIRS})
target_link_libraries(besra_formats PUBLIC nlohmann_json::nlohmann_json PRIVATE ${CMAKE_DL_LIBS})

pkg_check_modules(CONFIG_PARSERS REQUIRED IMPORTED_TARGET yaml-cpp inih)
target_link_libraries(besra_formats PRIVATE PkgConfig::CONFIG_PARSERS)

pkg_check_modules(ENGINE_LIBRARIES REQUIRED IMPORTED_TARGET libsodium flatbuffers)
target_link_libraries(besra_formats PRIVATE PkgConfig::ENGINE_LIBRARIES)

pkg_check_modules(DIGESTS REQUIRED IMPORTED_TARGET libmd)
find_library(BESRA_CSV_LIBRARY csv REQUIRED)
target_link_libraries(besra_formats PRIVATE PkgConfig::DIGESTS ${BESRA_CSV_LIBRARY})

pkg_check_modules(MINIZIP REQUIRED IMPORTED_TARGET minizip)
target_link_libraries(besra_formats PRIVATE PkgConfig::MINIZIP)
