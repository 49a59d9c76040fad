#include "formats/engine/archive.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"

namespace besra::engine {

Reader::Reader(const Container& container) : container_(&container) {
  // A subgraph is six levels below its network.
  constexpr std::size_t kDepth = 6 * limits::kNesting + 16;
  constexpr int64_t kMostGrowth = 64;
  const auto* data = reinterpret_cast<const std::uint8_t*>(container.manifest().data());
  const std::size_t size = container.manifest().size();
  require(size < FLATBUFFERS_MAX_BUFFER_SIZE &&
              flexbuffers::Verifier(data, size, nullptr, true, kDepth).VerifyBuffer(),
          "the engine file's manifest is damaged");
  at_ = flexbuffers::GetRoot(data, size);
  bytes_left_ = std::make_shared<int64_t>(kMostGrowth * size + container.size());
}

Reader::Reader(const Reader& parent, flexbuffers::Reference at)
    : container_(parent.container_), at_(at), bytes_left_(parent.bytes_left_) {}

void Reader::expect(bool holds, const char* what) { require(holds, "should be {}", what); }

void Reader::spend(std::size_t bytes) const {
  *bytes_left_ -= static_cast<int64_t>(bytes);
  require(*bytes_left_ >= 0, ErrorCode::kLimitExceeded, "unpacks to far more than its size");
}

std::string_view Reader::text() const {
  expect(at_.IsString(), "text");
  const flexbuffers::String text = at_.AsString();
  spend(text.size());
  return {text.c_str(), text.size()};
}

std::size_t Reader::index_among(std::span<const char* const> names) const {
  const std::string_view name = text();
  const auto found = std::ranges::find(names, name);
  if (found != names.end()) return found - names.begin();
  fail(ErrorCode::kUnsupported, "'{}' is from a later Besra: upgrade, or build the engine again",
       printable(name));
}

std::size_t Reader::size() const {
  expect(at_.IsUntypedVector(), "a list");
  spend(1);
  return at_.AsVector().size();
}

Tensor tensor_in(const TensorType& type, const Bytes& block) {
  require(type.rank() <= limits::kTensorRank && type.byte_size() == block.size(),
          "{} bytes are not a tensor {}", block.size(), type);
  if (block.size() == 0) return {type.dtype, type.shape};
  return Tensor::borrow(type.dtype, type.shape, const_cast<std::byte*>(block.span.data()),
                        block.owner);
}

}  // namespace besra::engine
