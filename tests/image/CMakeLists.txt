pkg_check_modules(encoders REQUIRED IMPORTED_TARGET
                  libjpeg libpng libwebp libwebpmux libtiff-4 lcms2 zlib)
besra_test(image besra_runtime PkgConfig::encoders)

# What tests/oracles/images.py calls.
add_library(image_probe MODULE EXCLUDE_FROM_ALL ../oracles/image_probe.cpp)
target_link_libraries(image_probe PRIVATE besra_image)
set_target_properties(image_probe PROPERTIES PREFIX ""
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test-bin)
