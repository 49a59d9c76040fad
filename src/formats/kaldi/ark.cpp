#include "formats/kaldi/ark.hpp"

#include "core/encoding.hpp"
#include "formats/kaldi/stream.hpp"

namespace besra {
namespace {

using namespace std::string_literals;

std::string binary_form(const Tensor& matrix) {
  std::string bytes = "\0BFM "s;
  for (const int64_t extent : matrix.shape()) {
    const auto word = static_cast<std::int32_t>(extent);
    bytes.append("\4").append(reinterpret_cast<const char*>(&word), sizeof word);
  }
  return bytes.append(static_cast<const char*>(matrix.data()), matrix.byte_size());
}

std::string text_form(const Tensor& matrix) {
  std::string text = " [";
  const int64_t columns = matrix.shape()[1];
  for (int64_t at = 0; at < matrix.size(); at += columns) {
    text += fmt::format("\n  {}", fmt::join(matrix.values<float>().subspan(at, columns), " "));
  }
  return text + " ]\n";
}

}  // namespace

Ark read_ark(const fs::path& path) {
  const Bytes bytes = as_utf8(map_file(path), path.string());
  kaldi::Stream stream(bytes.text());
  Ark ark;
  try {
    do {
      std::string key(stream.token());
      stream.start_object();
      ark.binary |= stream.binary();
      const Tensor& matrix =
          ark.matrices.emplace_back(std::move(key), stream.value().matrix).second;
      require(static_cast<bool>(matrix), "expected a matrix");
    } while (!stream.at_end());
  } catch (const std::exception&) {
    rethrow_at(fmt::format("{}: {}", path.string(), stream.place()));
  }
  return ark;
}

void write_ark(const fs::path& path, const Ark& ark) {
  AtomicFile file(path);
  for (const auto& [key, tensor] : ark.matrices) {
    const int64_t columns = tensor.rank() == 0 ? 1 : tensor.shape().back();
    const Tensor matrix =
        tensor.to(DType::kF32).reshaped({tensor.size() / std::max<int64_t>(columns, 1), columns});
    file.write(bytes_of(key + ' ' + (ark.binary ? binary_form(matrix) : text_form(matrix))));
  }
  file.commit();
}

}  // namespace besra
