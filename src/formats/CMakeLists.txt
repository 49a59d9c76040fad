besra_library(formats RECURSE PUBLIC besra_detect)
include(onnx/schema.cmake)
target_link_libraries(besra_formats PRIVATE besra_onnx_schema)
