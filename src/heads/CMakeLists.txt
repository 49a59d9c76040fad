pkg_check_modules(YAML REQUIRED IMPORTED_TARGET yaml-cpp)
besra_library(heads RECURSE PUBLIC besra_text PRIVATE besra_lower besra_passes besra_reference
              PkgConfig::YAML)
