#include "formats/transformers/safetensors.hpp"

#include <cstring>
#include <utility>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "formats/file_kind.hpp"
#include "formats/json.hpp"
#include "formats/transformers/transformers.hpp"

namespace besra {
namespace {

constexpr std::pair<std::string_view, DType> kTypes[] = {
    {"F32", DType::kF32}, {"F16", DType::kF16}, {"BF16", DType::kBf16}, {"F64", DType::kF64}};

Tensor read_entry(const Json& entry, DType dtype, const Bytes& data) {
  TensorType type{dtype, {}};
  for (const Json& extent : entry["shape"].items()) {
    type.shape.push_back(extent.integer(0, limits::kTensorElements));
  }
  const std::vector<Json> offsets = entry["data_offsets"].items();
  require(offsets.size() == 2, "data_offsets must hold two numbers");
  constexpr int64_t kFar = int64_t{1} << 53;
  const int64_t begin = offsets[0].integer(0, kFar);
  const int64_t end = offsets[1].integer(begin, kFar);
  require(end <= std::ssize(data.span), "the file is cut short by {} bytes or more",
          end - std::ssize(data.span));
  require(std::cmp_equal(end - begin, type.byte_size()), "has {} bytes, but {} takes {}",
          end - begin, type, type.byte_size());

  auto* first = const_cast<std::byte*>(data.span.data()) + begin;
  if (reinterpret_cast<std::uintptr_t>(first) % size_of(dtype) == 0) {
    return Tensor::borrow(dtype, type.shape, first, data.owner);
  }
  Tensor aligned(dtype, type.shape);
  std::memcpy(aligned.data(), first, type.byte_size());
  return aligned;
}

}  // namespace

std::map<std::string, Tensor> read_safetensors(const Bytes& bytes) {
  std::uint64_t length = 0;
  require(bytes.size() >= sizeof length, "the file is cut short");
  std::memcpy(&length, bytes.span.data(), sizeof length);
  require(length <= bytes.size() - sizeof length, "is not a safetensors file, or is cut short");
  require(length <= limits::kTextFileBytes, ErrorCode::kLimitExceeded,
          "its header is past the limit of {} bytes", limits::kTextFileBytes);
  const Json header = with_context(
      "its header", [&] { return Json::parse(bytes.text().substr(sizeof length, length)); });
  const Bytes data{bytes.span.subspan(sizeof length + length), bytes.owner};

  std::map<std::string, Tensor> tensors;
  std::size_t total = 0;
  for (const std::string& name : header.keys()) {
    if (name == "__metadata__") continue;
    const std::string stated = header[name]["dtype"].text();
    for (const auto& [spelling, dtype] : kTypes) {
      if (spelling != stated) continue;
      tensors[name] =
          with_context(printable(name), [&] { return read_entry(header[name], dtype, data); });
      total += tensors[name].byte_size();
      require(total <= data.size(), "its tensors overlap");
    }
  }
  return tensors;
}

std::set<std::string> list_shards(const fs::path& index) {
  const Json document = Json::read(index);
  return with_context(index.string(), [&] {
    const Json files = document["weight_map"];
    std::set<std::string> shards;
    for (const std::string& tensor : files.keys()) {
      const std::string name = files[tensor].text();
      require(name.find_first_of(std::string_view("/\0", 2)) == std::string::npos &&
                  name.ends_with(".safetensors"),
              "names '{}', which is no safetensors file in its folder", printable(name));
      shards.insert(name);
    }
    require(!shards.empty(), "lists no weights");
    return shards;
  });
}

std::map<std::string, Tensor> read_shards(const fs::path& weights, const Bytes& bytes,
                                          const std::function<Bytes(const fs::path&)>& open) {
  const auto read = [](const fs::path& file, const Bytes& content) {
    return with_context(file.string(), [&] {
      refuse_placeholder(content);
      return read_safetensors(content);
    });
  };
  std::map<std::string, Tensor> tensors = read(weights, bytes);
  const fs::path index = weights.parent_path() / kShardIndexName;
  if (weights.filename() == kSafetensorsName || !fs::exists(index)) return tensors;
  std::set<std::string> shards = list_shards(index);
  if (shards.erase(weights.filename()) == 0) return tensors;
  for (const std::string& name : shards) {
    const fs::path shard = weights.parent_path() / name;
    tensors.merge(read(shard, open(shard)));
  }
  return tensors;
}

}  // namespace besra
