#include "formats/protobuf/text.hpp"

#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/dynamic_message.h>
#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/text_format.h>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra::protobuf {
namespace {

namespace pb = google::protobuf;
using pb::io::Tokenizer;

/// Keeps the first error, since an exception must not pass through the library.
class FirstError : public pb::io::ErrorCollector {
 public:
  void AddError(int line, int /*column*/, const std::string& message) override {
    if (text_.empty()) text_ = fmt::format("line {}: {}", line + 1, printable(message));
  }
  void raise() const { require(text_.empty(), "{}", text_); }

 private:
  std::string text_;
};

const pb::Descriptor& describe(std::span<const unsigned char> descriptor, const std::string& type,
                               pb::DescriptorPool& pool) {
  pb::FileDescriptorSet files;
  parse(std::as_bytes(descriptor), files);
  for (const pb::FileDescriptorProto& file : files.file()) pool.BuildFile(file);
  const pb::Descriptor* found = pool.FindMessageTypeByName(type);
  require(found != nullptr, ErrorCode::kInternal, "the schema lacks {}", type);
  return *found;
}

/// What the library's parser does not tell of a text, and the text as that parser needs it.
struct Outline {
  std::vector<Block> blocks;
  /// With a bare word in quotes where a string belongs: Caffe's layer types were once an enum.
  std::string text;
};

Outline outline_of(const std::string& text, const pb::Descriptor& root) {
  struct Open {
    const pb::Descriptor* type;  ///< Null within an unknown field.
    int line;
    std::string field{};  ///< The latest.
    const pb::FieldDescriptor* known = nullptr;
  };
  FirstError error;
  pb::io::ArrayInputStream input(text.data(), static_cast<int>(text.size()));
  Tokenizer tokens(&input, &error);
  tokens.set_comment_style(Tokenizer::SH_COMMENT_STYLE);
  tokens.set_allow_f_after_float(true);
  Outline outline;
  std::vector<Open> open{{&root, 0}};
  std::size_t fields = 0;
  while (tokens.Next()) {
    error.raise();
    const Tokenizer::Token& token = tokens.current();
    const Tokenizer::Token& previous = tokens.previous();
    const bool opens = token.text == "{" || token.text == "<";
    Open& here = open.back();
    if (previous.type == Tokenizer::TYPE_IDENTIFIER &&
        (opens || token.text == ":" || token.text == "[")) {
      here.field = previous.text;
      here.known = here.type == nullptr ? nullptr : here.type->FindFieldByName(here.field);
      if (here.known == nullptr && open.size() > 1 && (here.type != nullptr || open.size() == 2)) {
        outline.blocks.back().unknown.push_back({open.size() > 2 ? open[1].field : "", here.field});
      }
    }
    fields += opens || token.text == ":" ? 1 : 0;
    require(fields <= kMostFields, ErrorCode::kLimitExceeded,
            "the file is past the limit of {} fields", kMostFields);
    const bool bare = token.type == Tokenizer::TYPE_IDENTIFIER && previous.text == ":" &&
                      here.known != nullptr &&
                      here.known->cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING;
    outline.text.append(token.line - previous.line, '\n');
    outline.text += bare ? '"' + token.text + "\" " : token.text + ' ';
    if (opens) {
      require(std::ssize(open) <= limits::kNesting, "line {}: the messages are nested too deeply",
              token.line + 1);
      if (open.size() == 1) outline.blocks.push_back({here.field, token.line + 1, {}});
      open.push_back(
          {here.known == nullptr ? nullptr : here.known->message_type(), token.line + 1});
    } else if ((token.text == "}" || token.text == ">") && open.size() > 1) {
      open.pop_back();
    }
  }
  error.raise();
  require(open.size() == 1, "line {}: the block that starts here is never closed",
          open.back().line);
  return outline;
}

}  // namespace

std::vector<Block> parse_text(std::string_view text, std::span<const unsigned char> descriptor,
                              pb::MessageLite& message) {
  pb::DescriptorPool pool;
  const pb::Descriptor& type = describe(descriptor, message.GetTypeName(), pool);
  // The library ends a line, and so a comment, only at a line feed.
  Outline outline = outline_of(fmt::format("{}", fmt::join(split_lines(text), "\n")), type);

  FirstError error;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(2 * limits::kNesting);
  pb::DynamicMessageFactory factory;
  const std::unique_ptr<pb::Message> parsed(factory.GetPrototype(&type)->New());
  const bool well_formed = parser.MergeFromString(outline.text, parsed.get());
  error.raise();
  require(well_formed && message.ParseFromString(parsed->SerializeAsString()),
          "this is not protobuf's text form");
  return std::move(outline.blocks);
}

std::vector<Block> blocks_named(std::vector<Block> blocks, std::string_view name) {
  std::erase_if(blocks, [&](const Block& block) { return block.name != name; });
  return blocks;
}

}  // namespace besra::protobuf
