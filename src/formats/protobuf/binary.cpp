#include "formats/protobuf/binary.hpp"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <climits>

#include "core/error.hpp"
#include "core/limits.hpp"

namespace besra::protobuf {
namespace {

using google::protobuf::io::CodedInputStream;

/// The low three bits of a field's tag. The rest is its number.
enum WireType { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

void check(bool well_formed) { require(well_formed, "the data is damaged or cut short"); }

CodedInputStream stream_of(Encoded encoded) {
  return CodedInputStream(reinterpret_cast<const std::uint8_t*>(encoded.data()),
                          static_cast<int>(encoded.size()));
}

void merge(Encoded encoded, google::protobuf::MessageLite& message) {
  if (encoded.empty()) return;
  CodedInputStream stream = stream_of(encoded);
  check(message.MergeFromCodedStream(&stream));
}

/// Moves past a field's value, and returns its size if it is a message or a string.
int skip_value(CodedInputStream& stream, std::uint32_t type) {
  std::uint64_t number = 0;
  int size = 0;
  check(type == kDelimited ? stream.ReadVarintSizeAsInt(&size) && stream.Skip(size)
        : type == kVarint  ? stream.ReadVarint64(&number)
        : type == kFixed32 ? stream.Skip(4)
                           : type == kFixed64 && stream.Skip(8));
  return size;
}

}  // namespace

Fields parse(Encoded encoded, google::protobuf::MessageLite& message,
             std::initializer_list<int> withheld) {
  require(encoded.size() < INT_MAX, ErrorCode::kLimitExceeded,
          "a protobuf file holds at most 2 GiB");
  Fields fields;
  CodedInputStream stream = stream_of(encoded);
  int merged = 0;
  std::size_t delimited = 0;
  for (int start = 0; start < std::ssize(encoded); start = stream.CurrentPosition()) {
    const std::uint32_t tag = stream.ReadTag();
    const auto number = static_cast<int>(tag / 8);
    check(number > 0);
    const int size = skip_value(stream, tag % 8);
    // Numbers do not count: old files give a tensor's elements as one field each.
    delimited += tag % 8 == kDelimited ? 1 : 0;
    require(delimited <= kMostFields, ErrorCode::kLimitExceeded,
            "a message is past the limit of {} fields", kMostFields);
    if (std::ranges::find(withheld, number) == withheld.end()) continue;
    check(tag % 8 == kDelimited);
    merge(encoded.subspan(merged, start - merged), message);
    merged = stream.CurrentPosition();
    fields[number].push_back(encoded.subspan(merged - size, size));
    require(std::ssize(fields[number]) <= limits::kNodes, ErrorCode::kLimitExceeded,
            "a list in the file is past the limit of {} nodes, weights or values", limits::kNodes);
  }
  merge(encoded.subspan(merged), message);
  return fields;
}

}  // namespace besra::protobuf
