# besra_onnx_schema: the classes for the system's onnx.proto. The packaged ones need the full
# protobuf library, which takes longer to load than a small model does.
find_package(Protobuf REQUIRED)
find_file(BESRA_ONNX_PROTO onnx/onnx.proto REQUIRED)
cmake_path(GET BESRA_ONNX_PROTO PARENT_PATH schema_folder)
set(generated ${CMAKE_CURRENT_BINARY_DIR}/onnx_schema)
file(MAKE_DIRECTORY ${generated})
add_custom_command(
  OUTPUT ${generated}/onnx.pb.cc ${generated}/onnx.pb.h
  COMMAND protobuf::protoc --cpp_out=lite:${generated} -I ${schema_folder} ${BESRA_ONNX_PROTO}
  DEPENDS ${BESRA_ONNX_PROTO})
add_library(besra_onnx_schema STATIC ${generated}/onnx.pb.cc)
target_include_directories(besra_onnx_schema SYSTEM PUBLIC ${generated})
target_link_libraries(besra_onnx_schema PUBLIC protobuf::libprotobuf-lite)
target_compile_options(besra_onnx_schema PRIVATE -O1 -w)
