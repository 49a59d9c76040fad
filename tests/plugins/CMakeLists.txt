add_library(test_plugin MODULE library/head.c)
target_include_directories(test_plugin PRIVATE ${PROJECT_SOURCE_DIR}/include)
set_target_properties(test_plugin PROPERTIES C_STANDARD 99 C_EXTENSIONS OFF)

besra_test(plugins besra_runtime)
add_dependencies(plugins_test test_plugin yolo_plugin)
set_source_files_properties(plugins_test.cpp PROPERTIES COMPILE_DEFINITIONS
  "YOLO_PLUGIN=\"$<TARGET_FILE:yolo_plugin>\";TEST_PLUGIN=\"$<TARGET_FILE:test_plugin>\"")
