#include "formats/kaldi/stream.hpp"

#include <bit>
#include <cstring>

#include "core/numbers.hpp"
#include "core/text.hpp"
#include "network/writer.hpp"

namespace besra::kaldi {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kBinaryMark{"\0B", 2};

double number_in(std::string_view word) {
  if (const auto value = to_number<double>(word)) return *value;
  fail(ErrorCode::kInvalidData, "expected a number, not '{}'", printable(word.substr(0, 40)));
}

/// A byte places a value between its column's quartiles.
float between_quartiles(const float* quartiles, float code) {
  constexpr float kCodes[] = {0, 64, 192, 255};
  const int part = static_cast<int>(code > 64) + static_cast<int>(code > 192);
  return std::lerp(quartiles[part], quartiles[part + 1],
                   (code - kCodes[part]) / (kCodes[part + 1] - kCodes[part]));
}

}  // namespace

Stream::Stream(std::string_view data)
    : data_(data), at_(data.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0) {}

int Stream::peek() {
  at_ = std::min(data_.find_first_not_of(kSpace, at_), data_.size());
  return at_ < data_.size() ? static_cast<unsigned char>(data_[at_]) : -1;
}

std::string_view Stream::take(std::size_t count) {
  require(count <= data_.size() - at_, "the file is cut short");
  return data_.substr(std::exchange(at_, at_ + count), count);
}

template <class T>
T Stream::raw() {
  T value{};
  take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
  return value;
}

void Stream::start_object() {
  binary_ = peek() == 0 && data_.substr(at_).starts_with(kBinaryMark);
  if (binary_) take(kBinaryMark.size());
}

std::string_view Stream::token() {
  require(!at_end(), "the file is cut short");
  const std::string_view word =
      take(std::min(data_.find_first_of(kSpace, at_), data_.size()) - at_);
  if (data_.substr(at_).starts_with(' ')) take(1);
  return word;
}

void Stream::expect(std::string_view tag) {
  const std::string_view found = token();
  require(found == tag, "expected {}, not '{}'", tag, printable(found.substr(0, 40)));
}

std::string_view Stream::line() {
  return take(std::min(data_.find_first_of("\r\n", at_), data_.size()) - at_);
}

void Stream::skip_past(std::string_view tag) {
  const std::size_t found = data_.find(tag, at_);
  require(found != std::string_view::npos, "there is no {}", tag);
  at_ = found + tag.size();
}

std::string Stream::place() const {
  if (binary_) return fmt::format("byte {}", at_);
  return fmt::format("line {}", 1 + std::ranges::count(data_.substr(0, at_), '\n'));
}

Value Stream::binary_scalar() {
  const int size = std::abs(int{raw<std::int8_t>()});
  require(size == 4 || size == 8, "the data is damaged: a number cannot have {} bytes", size);
  if (size == 8) return {.real = static_cast<float>(raw<double>())};
  const auto bits = raw<std::int32_t>();
  return {bits, std::bit_cast<float>(bits)};
}

int64_t Stream::extent() { return binary_scalar().whole; }

Tensor Stream::binary_matrix(std::string_view kind) {
  if (kind.starts_with("CM")) return compressed_matrix(kind);
  require(kind == "FM" || kind == "FV" || kind == "DM" || kind == "DV",
          "expected a matrix or a vector, not '{}'", printable(kind.substr(0, 40)));
  const TensorType type{kind[0] == 'F' ? DType::kF32 : DType::kF64,
                        {kind[1] == 'M' ? extent() : 1, extent()}};
  return tensor_from_bytes(type, take(type.byte_size())).to(DType::kF32);
}

Tensor Stream::compressed_matrix(std::string_view kind) {
  const auto least = raw<float>();
  const auto range = raw<float>();
  const Shape shape{raw<std::int32_t>(), raw<std::int32_t>()};
  const auto read = [&](const TensorType& type) {
    return tensor_from_bytes(type, take(type.byte_size())).to(DType::kF32);
  };
  const auto read_fractions = [&](const TensorType& type) {
    Tensor values = read(type);
    const float step = range / (type.dtype == DType::kU8 ? 255.0F : 65535.0F);
    for (float& value : values.values<float>()) value = least + step * value;
    return values;
  };
  if (kind != "CM") return read_fractions({kind == "CM2" ? DType::kU16 : DType::kU8, shape});
  const Tensor quartiles = read_fractions({DType::kU16, {shape[1], 4}});
  const Tensor by_column = read({DType::kU8, shape});
  Tensor matrix(DType::kF32, shape);
  for (int64_t i = 0; i < matrix.size(); ++i) {
    const int64_t column = i % shape[1];
    matrix.values<float>()[i] =
        between_quartiles(&quartiles.values<float>()[4 * column],
                          by_column.values<float>()[column * shape[0] + i / shape[1]]);
  }
  return matrix;
}

Tensor Stream::text_matrix() {
  take(1);
  std::vector<float> values;
  int64_t rows = 0;
  int64_t columns = 0;
  for (bool closed = false; !closed;) {
    require(!at_end(), "a matrix is never closed");
    const std::size_t end = std::min(data_.find_first_of("\r\n]", at_), data_.size());
    Stream row(take(end - at_));
    if (!row.at_end()) ++rows;
    while (!row.at_end()) values.push_back(static_cast<float>(number_in(row.token())));
    if (rows == 1) columns = std::ssize(values);
    require(std::ssize(values) == rows * columns, "the rows of a matrix differ in length");
    closed = take(1) == "]";
  }
  return make_tensor({rows, columns}, values);
}

Value Stream::value() {
  const int first = peek();
  const std::string_view rest = data_.substr(at_);
  const bool flag =
      first == 'T' || (first == 'F' && !rest.starts_with("FM") && !rest.starts_with("FV"));
  if (flag) return {take(1) == "T" ? 1 : 0};
  if (binary_)
    return first >= 'A' && first <= 'Z' ? Value{.matrix = binary_matrix(token())} : binary_scalar();
  if (first == '[') return {.matrix = text_matrix()};
  const double number = number_in(token());
  return {std::abs(number) < 0x1p31 ? static_cast<int64_t>(number) : 0, static_cast<float>(number)};
}

Value Stream::integer_list() {
  if (!binary_) return value();
  const TensorType type{DType::kI32, {1, extent()}};
  return {.matrix = tensor_from_bytes(type, take(type.byte_size())).to(DType::kF32)};
}

}  // namespace besra::kaldi
