find_package(nlohmann_json REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
besra_library(eval PUBLIC besra_runtime PRIVATE nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
