// Changes that keep a file well-formed, so that they reach the code behind its syntax. Changes to
// bytes alone seldom do: they break a protobuf's lengths, and rarely spell a large number.
#include <google/protobuf/unknown_field_set.h>

#include <fmt/format.h>

#include <bit>
#include <cstdlib>
#include <cstring>
#include <random>

#include "core/text.hpp"
#include "fuzz/targets/targets.hpp"

extern "C" std::size_t LLVMFuzzerMutate(char* data, std::size_t size, std::size_t room);

namespace besra::fuzz {
namespace {

using google::protobuf::UnknownField;
using google::protobuf::UnknownFieldSet;

constexpr std::int64_t kIntegers[] = {
    0,  1,   2,     3,       4,         5,         7,          -1,        -2,       -5,
    33, 256, 65536, 1 << 30, INT32_MAX, INT32_MIN, UINT32_MAX, INT64_MAX, INT64_MIN};
constexpr float kReals[] = {0, 0.5F, -1, 1e-30F, 1e10F, 3e38F, INFINITY, NAN};

class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  bool one_in(unsigned count) { return random_() % count == 0; }

  /// Returns false if `bytes` are no protobuf.
  bool change_message(std::string& bytes) {
    UnknownFieldSet fields;
    if (!fields.ParseFromString(bytes) || fields.empty()) return false;
    const int index = pick_field(fields);
    if (one_in(12)) {
      fields.DeleteSubrange(index, 1);
    } else if (one_in(12)) {
      fields.AddField(UnknownField(fields.field(index)));
    } else {
      change_field(*fields.mutable_field(index));
    }
    return fields.SerializeToString(&bytes);
  }

  /// Puts another number in the place of a number, or another word in the place of a word.
  void change_token(std::string& text) {
    const auto in_token = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
    std::size_t end = random_() % (text.size() + 1);
    const bool wants_number = !one_in(3);
    if (wants_number) end = std::min(text.find_first_of("0123456789", end), text.size());
    std::size_t start = end;
    while (start > 0 && in_token(text[start - 1])) --start;
    while (end < text.size() && in_token(text[end])) ++end;
    text.replace(start, end - start,
                 !wants_number ? word()
                 : one_in(5)   ? fmt::to_string(pick(kReals))
                               : fmt::to_string(pick(kIntegers)));
  }

  /// For formats whose numbers have fixed widths.
  void overwrite_number(std::string& bytes) {
    const std::int64_t integer = pick(kIntegers);
    const float real = pick(kReals);
    const std::size_t width = std::size_t{1} << random_() % 4;
    if (bytes.size() < width) return;
    const bool is_real = width == sizeof real && one_in(3);
    std::memcpy(&bytes[random_() % (bytes.size() / width) * width],
                is_real ? static_cast<const void*>(&real) : &integer, width);
  }

 private:
  template <class Choices>
  std::ranges::range_value_t<Choices> pick(const Choices& choices) {
    return choices[random_() % std::size(choices)];
  }

  std::string word() {
    static const std::string file = read_text(std::getenv("BESRA_FUZZ_WORDS"));
    static const std::vector<std::string_view> quoted = split_lines(file);
    const std::string_view chosen = pick(quoted);
    return std::string(chosen.substr(1, chosen.size() - 2));
  }

  /// Longer fields hold more, and so are chosen more often.
  int pick_field(const UnknownFieldSet& fields) {
    std::vector<double> weights(fields.field_count(), 1);
    for (int i = 0; i < fields.field_count(); ++i) {
      if (fields.field(i).type() == UnknownField::TYPE_LENGTH_DELIMITED)
        weights[i] += std::sqrt(fields.field(i).length_delimited().size()) / 2;
    }
    return std::discrete_distribution<int>(weights.begin(), weights.end())(random_);
  }

  void change_field(UnknownField& field) {
    if (field.type() == UnknownField::TYPE_VARINT) field.set_varint(pick(kIntegers));
    if (field.type() == UnknownField::TYPE_FIXED32)
      field.set_fixed32(std::bit_cast<std::uint32_t>(pick(kReals)));
    if (field.type() != UnknownField::TYPE_LENGTH_DELIMITED) return;
    std::string& content = *field.mutable_length_delimited();
    if (change_message(content)) return;
    if (content.find('\0') == std::string::npos) {
      content = word();
    } else {
      overwrite_number(content);
    }
  }

  std::mt19937 random_;
};

}  // namespace
}  // namespace besra::fuzz

extern "C" std::size_t LLVMFuzzerCustomMutator(char* data, std::size_t size, std::size_t room,
                                               unsigned seed) {
  using namespace besra::fuzz;
  Mutator mutator(seed);
  if (mutator.one_in(3)) return LLVMFuzzerMutate(data, size, room);
  const std::string_view input(data, size);
  const Files files(input);
  const std::string_view old = files[!files[1].empty() && mutator.one_in(4) ? 1 : 0];
  std::string file(old);
  if (!mutator.change_message(file)) {
    const bool is_text = file.find('\0') == std::string::npos;
    is_text || mutator.one_in(5) ? mutator.change_token(file) : mutator.overwrite_number(file);
  }
  return std::string(input).replace(old.data() - data, old.size(), file).copy(data, room);
}
