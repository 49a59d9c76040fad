#include "formats/onnx/message.hpp"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <climits>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra::onnx_format {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

void check(bool well_formed) { require(well_formed, "the ONNX data is damaged or cut short"); }

CodedInputStream stream_of(Encoded encoded) {
  return CodedInputStream(reinterpret_cast<const std::uint8_t*>(encoded.data()),
                          static_cast<int>(encoded.size()));
}

void merge(Encoded encoded, google::protobuf::MessageLite& message) {
  if (encoded.empty()) return;
  CodedInputStream stream = stream_of(encoded);
  check(message.MergeFromCodedStream(&stream));
}

}  // namespace

Fields parse(Encoded encoded, google::protobuf::MessageLite& message,
             std::initializer_list<int> withheld) {
  require(encoded.size() < INT_MAX, ErrorCode::kLimitExceeded,
          "an ONNX file holds at most 2 GiB; save the weights as external data");
  Fields fields;
  CodedInputStream stream = stream_of(encoded);
  int merged = 0;
  for (int start = 0; start < std::ssize(encoded); start = stream.CurrentPosition()) {
    const std::uint32_t tag = stream.ReadTag();
    const int number = WireFormatLite::GetTagFieldNumber(tag);
    if (std::ranges::find(withheld, number) == withheld.end()) {
      check(WireFormatLite::SkipField(&stream, tag));
      continue;
    }
    int size = 0;
    check(WireFormatLite::GetTagWireType(tag) == WireFormatLite::WIRETYPE_LENGTH_DELIMITED &&
          stream.ReadVarintSizeAsInt(&size) && stream.Skip(size));
    merge(encoded.subspan(merged, start - merged), message);
    merged = stream.CurrentPosition();
    fields[number].push_back(encoded.subspan(merged - size, size));
    require(std::ssize(fields[number]) <= limits::kNodes, ErrorCode::kLimitExceeded,
            "a list in the file is past the limit of {} nodes, weights or values", limits::kNodes);
  }
  merge(encoded.subspan(merged), message);
  return fields;
}

}  // namespace besra::onnx_format
