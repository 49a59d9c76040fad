pkg_check_modules(DIGESTS REQUIRED IMPORTED_TARGET libmd)
besra_test(hub besra_runtime besra_schemas PkgConfig::DIGESTS)
