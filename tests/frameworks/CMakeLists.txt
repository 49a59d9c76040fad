find_package(ZLIB REQUIRED)
besra_test(frameworks besra_runtime besra_export ZLIB::ZLIB)
