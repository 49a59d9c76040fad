#include <charconv>

#include "core/error.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "formats/protobuf/message.hpp"

namespace besra::protobuf {
namespace {

class TextReader {
 public:
  explicit TextReader(std::string_view text) : rest_(text) {}

  /// The fields up to `closer`, or with 0 up to the end.
  Message block(char closer, int depth) {
    const int first_line = line_;
    check(depth <= limits::kNesting, "the messages are nested too deeply");
    std::vector<Entry> entries;
    while (next() != closer) {
      require(next() != 0, "line {}: the block that starts here is never closed", first_line);
      const std::string_view name = word();
      take(':');
      if (take('[')) {
        for (; !take(']'); take(',')) entries.push_back(field(name, depth));
      } else {
        entries.push_back(field(name, depth));
      }
      if (!take(',')) take(';');
    }
    check(closer == 0 ? rest_.empty() : take(closer), "this is not text");
    return Message(std::move(entries), first_line);
  }

 private:
  void check(bool holds, std::string_view problem) const {
    require(holds, "line {}: {}", line_, problem);
  }

  /// The next character that means anything; 0 at the end.
  char next() {
    for (bool comment = false; !rest_.empty(); rest_.remove_prefix(1)) {
      const char c = rest_.front();
      if (c == '\n' || (c == '\r' && !rest_.starts_with("\r\n"))) {
        ++line_;
        comment = false;
      } else if (c == '#') {
        comment = true;
      } else if (!comment && c != ' ' && (c < '\t' || c > '\r')) {
        return c;
      }
    }
    return 0;
  }

  bool take(char c) {
    if (next() != c) return false;
    rest_.remove_prefix(1);
    return true;
  }

  std::string_view word() {
    const auto is_part = [](unsigned char c) {
      return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '-' || c == '+';
    };
    const std::string_view found(rest_.begin(), std::ranges::find_if_not(rest_, is_part));
    if (found.empty()) {
      check(false, rest_.empty() ? "the file ends too soon"
                                 : fmt::format("unexpected '{}'", printable(rest_.substr(0, 1))));
    }
    rest_.remove_prefix(found.size());
    return found;
  }

  char character() {
    check(!rest_.empty() && rest_.front() != '\n', "a string is never closed");
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  char escaped() {
    const bool hexadecimal = rest_.starts_with('x');
    const std::string_view digits = hexadecimal ? rest_.substr(1, 2) : rest_.substr(0, 3);
    unsigned code = 0;
    const auto result = std::from_chars(digits.begin(), digits.end(), code, hexadecimal ? 16 : 8);
    if (result.ec == std::errc()) {
      rest_.remove_prefix(result.ptr - rest_.data());
      return static_cast<char>(code);
    }
    const char letter = character();
    const std::size_t control = std::string_view("abtnvfr").find(letter);
    return control == std::string_view::npos ? letter : static_cast<char>('\a' + control);
  }

  Entry field(std::string_view name, int depth) {
    require(++fields_ <= kMostFields, ErrorCode::kLimitExceeded,
            "the file is past the limit of {} fields", kMostFields);
    Entry entry{.name = name};
    if (next() == '{' || next() == '<') {
      const char closer = character() == '{' ? '}' : '>';
      entry.form = Entry::kBlock;
      entry.block = std::make_shared<Message>(block(closer, depth + 1));
    } else if (next() != '"' && next() != '\'') {
      entry.word = word();
    } else {
      while (next() == '"' || next() == '\'') {
        const char quote = character();
        for (char c = character(); c != quote; c = character()) {
          entry.word += c == '\\' ? escaped() : c;
        }
      }
    }
    return entry;
  }

  std::string_view rest_;
  int line_ = 1;
  std::size_t fields_ = 0;
};

}  // namespace

Message Message::from_text(std::string_view text) { return TextReader(text).block(0, 0); }

}  // namespace besra::protobuf
