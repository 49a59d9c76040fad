#pragma once

#include <string>
#include <string_view>

#include "formats/protobuf/binary.hpp"

namespace besra::protobuf {

/// A field that the text has and the schema lacks. The parser passes over it.
struct UnknownField {
  std::string group;  ///< The field of the block that holds it; empty if the block itself does.
  std::string name;
};

/// A field at the top of a text that is a message, such as a layer.
struct Block {
  std::string name;
  int line = 0;
  std::vector<UnknownField> unknown;
};

/// Parses the text form into `message`, with its schema's `descriptor` from NAME.text.h. Of a
/// field that is given twice, the last counts. Returns the blocks in their order.
std::vector<Block> parse_text(std::string_view text, std::span<const unsigned char> descriptor,
                              google::protobuf::MessageLite& message);

/// Those called `name`: one for each element of that repeated field.
std::vector<Block> blocks_named(std::vector<Block> blocks, std::string_view name);

}  // namespace besra::protobuf
