besra_test(c_api besra::besra)

# The cv::Mat header is tested where OpenCV is installed.
find_path(BESRA_OPENCV_INCLUDE opencv2/core.hpp PATH_SUFFIXES opencv4)
find_library(BESRA_OPENCV_CORE opencv_core)
if(BESRA_OPENCV_INCLUDE AND BESRA_OPENCV_CORE)
  target_include_directories(c_api_test SYSTEM PRIVATE ${BESRA_OPENCV_INCLUDE})
  target_link_libraries(c_api_test PRIVATE ${BESRA_OPENCV_CORE})
endif()

add_test(NAME c_api.exports
         COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/check-exports $<TARGET_FILE:besra>
                 ${PROJECT_SOURCE_DIR}/include/besra ${CMAKE_NM})
