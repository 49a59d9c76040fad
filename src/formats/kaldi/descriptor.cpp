#include "formats/kaldi/descriptor.hpp"

#include "core/limits.hpp"
#include "core/numbers.hpp"

namespace besra::kaldi {
namespace {

/// Splits at the commas that lie outside brackets.
std::vector<std::string_view> arguments_in(std::string_view text) {
  std::vector<std::string_view> arguments;
  int depth = 0;
  std::size_t start = 0;
  for (std::size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ',';
    depth += static_cast<int>(c == '(') - static_cast<int>(c == ')');
    if (c != ',' || depth != 0) continue;
    arguments.push_back(text.substr(start, i - start));
    start = i + 1;
  }
  require(depth == 0, "the brackets of its input do not match");
  return arguments;
}

Descriptor parse(std::string_view text, Term term, int depth) {
  require(depth <= limits::kNesting, ErrorCode::kLimitExceeded, "its input is nested too deeply");
  text = trim(text);
  const std::size_t open = text.find('(');
  if (open == std::string_view::npos) {
    term.node = text;
    return {{term}};
  }
  require(text.ends_with(')'), "the brackets of its input do not match");
  const std::string_view name = trim(text.substr(0, open));
  const auto arguments = arguments_in(text.substr(open + 1, text.size() - open - 2));
  const auto is = [&](std::string_view wanted, std::size_t count) {
    return name == wanted && arguments.size() == count;
  };
  if (name == "Append" || name == "Sum") {
    Descriptor all;
    for (const std::string_view argument : arguments) {
      const Descriptor next = parse(argument, term, depth + 1);
      if (name == "Append" || all.empty()) {
        all.insert(all.end(), next.begin(), next.end());
        continue;
      }
      require(next.size() == all.size(), "the arguments of a Sum have different numbers of parts");
      for (std::size_t i = 0; i < all.size(); ++i)
        all[i].insert(all[i].end(), next[i].begin(), next[i].end());
    }
    return all;
  }
  if (is("Offset", 2)) {
    term.offset += parse_number(arguments[1], -kLongestOffset, kLongestOffset);
  } else if (is("Scale", 2)) {
    term.scale *= parse_number(arguments[0], -1e30F, 1e30F);
  } else if (is("IfDefined", 1)) {
    term.optional = true;
  } else {
    require(is("ReplaceIndex", 3) || is("Round", 2), ErrorCode::kUnsupported,
            "Besra lacks {} with {} arguments", printable(name), arguments.size());
    term.timeless = true;
  }
  return parse(arguments[name == "Scale" ? 1 : 0], term, depth + 1);
}

}  // namespace

Descriptor parse_descriptor(std::string_view text) { return parse(text, {}, 0); }

}  // namespace besra::kaldi
