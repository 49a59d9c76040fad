find_package(nlohmann_json REQUIRED)
pkg_check_modules(UTF8PROC REQUIRED IMPORTED_TARGET libutf8proc)
besra_library(text PUBLIC besra_detect
              PRIVATE besra_lower nlohmann_json::nlohmann_json PkgConfig::UTF8PROC)
