#include "formats/darknet/weights.hpp"

#include <bit>
#include <cstring>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "formats/file_kind.hpp"

namespace besra::darknet {
namespace {

static_assert(std::endian::native == std::endian::little);

Weights read_binary(const Bytes& bytes) {
  std::array<std::int32_t, 3> version{};
  std::memcpy(version.data(), bytes.span.data(), sizeof(version));
  const auto [major, minor, revision] = version;
  Weights weights{.transposed_matrices = major > 1000 || minor > 1000,
                  .by_alexeyab = revision == 5,
                  .file_bytes = static_cast<int64_t>(bytes.size())};
  // The count of images seen follows, and grew to 64 bits with version 0.2.
  weights.header_bytes = major * 10 + minor >= 2 && !weights.transposed_matrices ? 20 : 16;
  require(weights.file_bytes >= weights.header_bytes, "is cut short within its header");
  const Shape shape{(weights.file_bytes - weights.header_bytes) / 4};
  const std::byte* data = bytes.span.data() + weights.header_bytes;
  if (reinterpret_cast<std::uintptr_t>(data) % alignof(float) == 0 && bytes.owner) {
    weights.values = Tensor::borrow(DType::kF32, shape, const_cast<std::byte*>(data), bytes.owner);
  } else {
    weights.values = Tensor(DType::kF32, shape);
    std::memcpy(weights.values.data(), data, weights.values.byte_size());
  }
  return weights;
}

/// The words of a text that may be far too large to split at once.
class Words {
 public:
  explicit Words(std::string_view text) : text_(text) {}

  /// Empty at the end.
  std::string_view next() {
    while (at_ < text_.size() && is_space(text_[at_])) ++at_;
    const std::size_t start = at_;
    while (at_ < text_.size() && !is_space(text_[at_])) ++at_;
    return text_.substr(start, at_ - start);
  }

  std::uint32_t next_number(int base, std::string_view expected) {
    const std::string_view word = next();
    require(!word.empty(), "is cut short: {} is missing at the end", expected);
    const auto value = to_number<std::uint32_t>(word, base);
    if (!value || (base == 16 && word.size() != 8)) {
      fail(ErrorCode::kInvalidData, "line {}: expected {}, not '{}'",
           split_lines(text_.substr(0, at_)).size(), expected, printable(word.substr(0, 40)));
    }
    return *value;
  }

 private:
  static bool is_space(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }

  std::string_view text_;
  std::size_t at_ = 0;
};

Weights read_wts(const Bytes& bytes) {
  std::string_view text = bytes.text();
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  Words words(text);
  // A value takes nine characters, so the file's size bounds this, whatever its counts say.
  const auto values = std::make_shared<std::vector<float>>();
  values->reserve(text.size() / 9 + 1);
  const std::uint32_t tensors = words.next_number(10, "the number of tensors");
  for (std::uint32_t index = 0; index < tensors; ++index) {
    const std::string_view name = words.next();
    require(!name.empty(), "is cut short: it has {} of its {} tensors", index, tensors);
    require(!name.ends_with("num_batches_tracked"), ErrorCode::kUnsupported,
            "is a whole state dict, as tensorrtx writes, whose order no cfg describes. Export the "
            "model to ONNX, or convert it with DeepStream-Yolo's gen_wts script");
    const std::uint32_t count = words.next_number(10, "a tensor's size");
    for (std::uint32_t i = 0; i < count; ++i) {
      values->push_back(std::bit_cast<float>(words.next_number(16, "a value of 8 hex digits")));
    }
  }
  require(words.next().empty(), "holds more than the {} tensors that its first line says", tensors);
  return {.values = Tensor::borrow(DType::kF32, {std::ssize(*values)}, values->data(), values),
          .torch_order = true};
}

}  // namespace

Weights read_weights(const Bytes& bytes) {
  const FileKind kind = identify(bytes);
  if (kind == FileKind::kWts) return read_wts(bytes);
  require(kind == FileKind::kDarknetWeights, "is neither a Darknet .weights file nor a .wts file");
  return read_binary(bytes);
}

}  // namespace besra::darknet
