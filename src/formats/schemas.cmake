# besra_schemas: the code that protoc and flatc generate for the formats' schemas.
#
# Protobuf's classes are of its lite kind. Full ones would enter their names in a table of the whole
# process, which ends it if another copy of ONNX, or of Besra, has entered the same.
find_package(Protobuf REQUIRED)
find_program(BESRA_FLATC flatc REQUIRED)
find_file(BESRA_ONNX_PROTO onnx/onnx.proto REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(besra_schemas STATIC)
target_include_directories(besra_schemas SYSTEM PUBLIC ${generated})
target_link_libraries(besra_schemas PUBLIC protobuf::libprotobuf)
target_compile_options(besra_schemas PRIVATE -O1 -w)

set(text_schemas caffe/prototxt.proto labels/label_map.proto tensorflow/graph_def.proto)
foreach(schema ${BESRA_ONNX_PROTO} caffe/caffemodel.proto paddle/program.proto ${text_schemas})
  cmake_path(ABSOLUTE_PATH schema)
  cmake_path(GET schema PARENT_PATH folder)
  cmake_path(GET schema STEM name)
  add_custom_command(OUTPUT ${generated}/${name}.pb.cc ${generated}/${name}.pb.h
                     COMMAND protobuf::protoc --cpp_out=lite:${generated} -I ${folder} ${schema}
                     DEPENDS ${schema})
  target_sources(besra_schemas PRIVATE ${generated}/${name}.pb.cc)
endforeach()

# Lite classes do not know their fields' names, so the text form is read with a descriptor.
foreach(schema ${text_schemas})
  cmake_path(GET schema STEM name)
  execute_process(COMMAND ${Protobuf_PROTOC_EXECUTABLE} -o ${generated}/${name}.bin ${schema}
                  WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR} COMMAND_ERROR_IS_FATAL ANY)
  file(READ ${generated}/${name}.bin bytes HEX)
  string(REGEX REPLACE "(..)" "0x\\1," bytes ${bytes})
  file(CONFIGURE OUTPUT ${generated}/${name}.text.h @ONLY CONTENT [[
#pragma once
#include "@name@.pb.h"
namespace besra::descriptors {
inline constexpr unsigned char @name@[] = {@bytes@};
}
]])
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${schema})
endforeach()

foreach(name tflite_model tflite_metadata)
  set(schema ${CMAKE_CURRENT_SOURCE_DIR}/tflite/${name}.fbs)
  add_custom_command(OUTPUT ${generated}/${name}_generated.h
                     COMMAND ${BESRA_FLATC} --cpp --scoped-enums -o ${generated} ${schema}
                     DEPENDS ${schema})
  target_sources(besra_schemas PRIVATE ${generated}/${name}_generated.h)
endforeach()
