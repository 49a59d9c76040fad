besra_library(video PUBLIC besra_image PRIVATE besra_registry)
add_subdirectory(ffmpeg)
