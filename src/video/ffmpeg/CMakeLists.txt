pkg_check_modules(ffmpeg QUIET IMPORTED_TARGET
                  libavcodec>=59 libavdevice libavfilter libavformat libavutil libswscale)
pkg_check_modules(relays QUIET IMPORTED_TARGET libcurl libmicrohttpd>=0.9.74 pugixml)
if(NOT (ffmpeg_FOUND AND relays_FOUND))
  message(STATUS "Besra: building without video, "
                 "for want of FFmpeg's libraries, libcurl, libmicrohttpd or pugixml")
  return()
endif()
besra_library(ffmpeg RECURSE PUBLIC besra_core
              PRIVATE PkgConfig::ffmpeg PkgConfig::relays ${CMAKE_DL_LIBS})
besra_module(ffmpeg)
