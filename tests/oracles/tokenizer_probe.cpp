// tokenizer_probe FOLDER TEXTS.json prints the pad id, and then the ids of each text on a line.

#include "core/error.hpp"
#include "formats/json.hpp"
#include "formats/tokenizer/tokenizer_files.hpp"

int main(int count, char** arguments) try {
  using namespace besra;
  require(count == 3, "give a folder and a JSON list of texts");
  const std::optional<Tokenizer> read = read_tokenizer(arguments[1]);
  if (!read) fail(ErrorCode::kInvalidData, "{} holds no tokenizer", arguments[1]);
  const Tokenizer tokenizer = Tokenizer::deserialize(read->serialize());
  fmt::print("{}\n", tokenizer.pad_id());
  for (const Json& text : Json::read(arguments[2]).items()) {
    fmt::print("{}\n", tokenizer.encode(text.text()));
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
