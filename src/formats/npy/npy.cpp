#include "formats/npy/npy.hpp"

#include <charconv>
#include <cstring>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/walk.hpp"

namespace besra {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::array<std::pair<std::string_view, DType>, 12> kTypeCodes = {{{"f4", DType::kF32},
                                                                            {"f2", DType::kF16},
                                                                            {"f8", DType::kF64},
                                                                            {"i1", DType::kI8},
                                                                            {"u1", DType::kU8},
                                                                            {"i2", DType::kI16},
                                                                            {"u2", DType::kU16},
                                                                            {"i4", DType::kI32},
                                                                            {"u4", DType::kU32},
                                                                            {"i8", DType::kI64},
                                                                            {"u8", DType::kU64},
                                                                            {"b1", DType::kBool}}};

/// What follows `key` in the header, which is a Python dictionary.
std::string_view entry(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  require(colon != std::string_view::npos, "the header has no '{}'", key);
  return trim(header.substr(colon + 1));
}

Shape parse_shape(std::string_view text) {
  require(text.starts_with('('), "the header's shape is not a tuple");
  Shape shape;
  for (std::string_view item : split(text.substr(1, text.find(')') - 1), ',')) {
    item = trim(item);
    if (item.empty()) continue;
    const auto parsed =
        std::from_chars(item.data(), item.data() + item.size(), shape.emplace_back());
    require(parsed.ec == std::errc() && std::ssize(shape) <= limits::kTensorRank,
            "the header's shape is not a list of at most {} numbers", limits::kTensorRank);
  }
  return shape;
}

Tensor parse(std::string_view file) {
  require(file.starts_with(kMagic) && file.size() >= 12, "is not a NumPy .npy file");
  const std::size_t length_bytes = file[kMagic.size()] == 1 ? 2 : 4;
  std::uint32_t length = 0;
  std::memcpy(&length, &file[8], length_bytes);
  file.remove_prefix(8 + length_bytes);
  require(length <= file.size(), "ends within its header");
  const std::string_view header = file.substr(0, length);
  const std::string_view data = file.substr(length);

  const std::string_view description = entry(header, "descr").substr(0, 5);
  const auto* code = std::ranges::find_if(kTypeCodes, [&](const auto& known) {
    return description.size() == 5 && description.substr(2, 2) == known.first &&
           description[4] == description[0];
  });
  require(code != kTypeCodes.end(), ErrorCode::kUnsupported, "the element type {} is not a number",
          description);
  const TensorType type{code->second, parse_shape(entry(header, "shape"))};
  require(data.size() == type.byte_size(), "{} needs {} bytes of data, but there are {}", type,
          type.byte_size(), data.size());

  Tensor tensor(type.dtype, type.shape);
  auto* bytes = static_cast<char*>(tensor.data());
  const std::size_t size = size_of(type.dtype);
  if (entry(header, "fortran_order").starts_with("True")) {
    Shape strides = dense_strides({type.shape.rbegin(), type.shape.rend()});
    std::ranges::reverse(strides);
    walk(type.shape, std::array{strides},
         [&](int64_t i, const auto& at) { data.copy(bytes + i * size, size, at[0] * size); });
  } else {
    data.copy(bytes, data.size());
  }
  if (description[1] == '>') {
    for (std::size_t at = 0; at < data.size(); at += size)
      std::reverse(bytes + at, bytes + at + size);
  }
  return tensor;
}

}  // namespace

Tensor read_npy(const fs::path& path) {
  const Bytes bytes = map_file(path);
  return with_context(path.string(), [&] { return parse(bytes.text()); });
}

void write_npy(const fs::path& path, const Tensor& tensor) {
  const Tensor stored = tensor.dtype() == DType::kBf16 ? tensor.to(DType::kF32) : tensor;
  const auto* code =
      std::ranges::find(kTypeCodes, stored.dtype(), &decltype(kTypeCodes)::value_type::second);
  std::string header =
      fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}", code->first,
                  fmt::join(stored.shape(), ", "), stored.rank() == 1 ? "," : "");
  // The data starts on a multiple of 64 bytes, after a newline.
  constexpr int64_t kPreamble = 10;
  header.resize(round_up(kPreamble + std::ssize(header) + 1, 64) - kPreamble, ' ');
  header.back() = '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                       static_cast<char>(header.size() / 256)};

  AtomicFile file(path);
  file.write(bytes_of(std::string(kMagic) + version_and_length + header));
  file.write({static_cast<const std::byte*>(stored.data()), stored.byte_size()});
  file.commit();
}

}  // namespace besra
