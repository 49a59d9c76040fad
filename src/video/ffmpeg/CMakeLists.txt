pkg_check_modules(ffmpeg QUIET IMPORTED_TARGET
                  libavcodec>=58 libavdevice libavformat libavutil libswscale)
if(NOT ffmpeg_FOUND)
  message(STATUS "Besra: building without video, for want of FFmpeg's libraries")
  return()
endif()
besra_library(ffmpeg PUBLIC besra_core PRIVATE PkgConfig::ffmpeg ${CMAKE_DL_LIBS})
besra_module(ffmpeg)
