pkg_check_modules(codecs REQUIRED IMPORTED_TARGET
                  libjpeg libpng libwebp libwebpdemux "libtiff-4>=4.5" libexif lcms2 zlib)
pkg_check_modules(image_headers REQUIRED libhwy stb)
find_file(BESRA_FONT DejaVuSans.ttf REQUIRED NO_CMAKE_FIND_ROOT_PATH
          PATHS /usr/share/fonts /usr/local/share/fonts
          PATH_SUFFIXES truetype/dejavu dejavu dejavu-sans-fonts TTF
          DOC "The TrueType font of labels, which is built into the library")

add_subdirectory(raster)
besra_library(image SIMD PUBLIC besra_raster PRIVATE PkgConfig::codecs)
target_include_directories(besra_image SYSTEM PRIVATE ${image_headers_INCLUDE_DIRS})
set_source_files_properties(font.cpp PROPERTIES COMPILE_DEFINITIONS BESRA_FONT="${BESRA_FONT}"
                                                OBJECT_DEPENDS ${BESRA_FONT})
add_subdirectory(modules)
