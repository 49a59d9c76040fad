#pragma once

// The kinds of value that an option can have, each with its text form.

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "besra/options.hpp"
#include "core/numbers.hpp"
#include "core/text.hpp"

namespace besra {

/// One member of a struct of options, as text.
struct OptionValue {
  std::string form;  ///< For help, such as "WxH". Empty for a switch.
  std::function<void(std::string_view)> read;
  std::function<std::string()> written;  ///< Empty while the member is not set.
  /// Takes the value of the same member of another struct, given its `address`.
  std::function<void(const void*)> copy;
  const void* address = nullptr;
  bool is_path = false;
  bool repeats = false;  ///< Each read() adds to a list.
};

/// "WxH", or one number for both.
Size parse_size(std::string_view text);
/// Refuses an empty name, as from an unset variable, which would leave an engine unencrypted.
std::filesystem::path parse_key_file(std::string_view text);

namespace option {

/// `format` gives no text for a value that counts as not set.
template <class T, class Parse, class Format>
OptionValue value_of(T& target, std::string form, const Parse& parse, const Format& format) {
  return {std::move(form), [&target, parse](std::string_view text) { target = parse(text); },
          [&target, format] { return std::string(format(target)); },
          [&target](const void* other) { target = *static_cast<const T*>(other); }, &target};
}

template <class T, class Parse, class Format>
OptionValue optional_of(std::optional<T>& target, std::string form, Parse parse, Format format) {
  return value_of(target, std::move(form), parse, [format](const std::optional<T>& value) {
    return value ? std::string(format(*value)) : std::string();
  });
}

template <class T>
OptionValue number(std::optional<T>& target, const char* form, T most) {
  const auto parse = [most](std::string_view text) { return parse_number<T>(text, 0, most); };
  return optional_of(target, form, parse, [](T value) { return fmt::to_string(value); });
}

/// `words` name the values of T in order, from `first` on.
template <class T, class Target>
OptionValue choice(Target& target, const std::vector<std::string>& words, int first = 0) {
  const auto parse = [=](std::string_view text) {
    const auto found = std::ranges::find(words, lowercase(text));
    require(found != words.end(), "expected one of {}, not '{}'",
            fmt::to_string(fmt::join(words, ", ")), printable(text));
    return static_cast<T>(found - words.begin() + first);
  };
  const auto format = [=](const std::optional<T>& value) {
    const int index = value ? static_cast<int>(*value) - first : -1;
    return index < 0 ? std::string() : words.at(index);
  };
  return value_of(target, fmt::format("{}", fmt::join(words, "|")), parse, format);
}

OptionValue toggle(std::optional<bool>& target);
OptionValue word(std::string& target, const char* form);
/// A plug-in's head is "domain::Name", in which case matters.
OptionValue head_name(std::string& target);
/// Case matters in what follows the name, which goes to another runtime.
OptionValue backend_name(std::string& target);
OptionValue path(std::filesystem::path& target);
OptionValue paths(std::vector<std::filesystem::path>& target, const char* form);
/// A path, or an "hf:" name.
OptionValue model_name(std::string& target);
OptionValue prompts(std::vector<std::string>& target);
/// One number for each channel, or one for all. Those that divide cannot be 0.
OptionValue triple(std::optional<std::array<float, 3>>& target, bool divides);
OptionValue size(std::optional<Size>& target);
OptionValue tile(std::optional<Size>& target);
OptionValue class_ids(std::vector<int>& target);
OptionValue levels(std::optional<Levels>& target);
OptionValue anchors(std::vector<std::array<float, 2>>& target);
OptionValue batch(BatchRange& target);
/// Lists such as "1,4-8".
OptionValue ranges(std::vector<Range<int>>& target);
OptionValue ranges(std::vector<Range<Size>>& target);

}  // namespace option
}  // namespace besra
