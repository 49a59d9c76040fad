#include "backends/cpu/memory.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "core/pages.hpp"

namespace besra::cpu {
namespace {

constexpr std::size_t kSlab = 16 * kHugePage;

}  // namespace

std::shared_ptr<const float> WeightCache::find_or_pack(const std::string& layout,
                                                       std::span<const Tensor> sources,
                                                       int64_t count,
                                                       const std::function<void(float*)>& pack) {
  std::string key = layout;
  for (const Tensor& source : sources) {
    const XXH128_hash_t hash = XXH3_128bits(source.data(), source.byte_size());
    key += fmt::format(" {} {:x}.{:x}", type_of(source), hash.high64, hash.low64);
  }
  const std::scoped_lock lock(mutex_);
  Entry& entry = entries_[key];
  if (auto found = entry.weights.lock()) return found;
  entry.bytes = round_up(count * sizeof(float), kCacheLine);
  if (const auto stored = restored_.find(key);
      stored != restored_.end() && stored->second.size() == entry.bytes) {
    const Bytes& bytes = stored->second;
    const std::shared_ptr<const float> weights(bytes.owner,
                                               reinterpret_cast<const float*>(bytes.span.data()));
    entry.weights = weights;
    return weights;
  }
  const std::shared_ptr<float> weights = allocate(entry.bytes);
  pack(weights.get());
  entry.weights = weights;
  return weights;
}

std::map<std::string, Bytes> WeightCache::save(std::string_view prefix) const {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, Bytes> saved;
  for (const auto& [key, entry] : entries_) {
    if (const auto weights = entry.weights.lock()) {
      saved[std::string(prefix) + key] = {
          {reinterpret_cast<const std::byte*>(weights.get()), entry.bytes}, weights};
    }
  }
  return saved;
}

void WeightCache::restore(const std::map<std::string, Bytes>& saved, std::string_view prefix) {
  const std::scoped_lock lock(mutex_);
  for (const auto& [key, bytes] : saved) {
    // The kernels load whole vectors.
    const bool is_aligned = reinterpret_cast<std::uintptr_t>(bytes.span.data()) % kCacheLine == 0;
    if (key.starts_with(prefix) && is_aligned) restored_[key.substr(prefix.size())] = bytes;
  }
}

std::size_t WeightCache::bytes() const {
  const std::scoped_lock lock(mutex_);
  std::size_t total = 0;
  for (const auto& [key, entry] : entries_) total += entry.weights.expired() ? 0 : entry.bytes;
  return total;
}

std::shared_ptr<float> WeightCache::allocate(std::size_t bytes) {
  std::shared_ptr<std::byte> slab = slab_.lock();
  if (slab == nullptr || slab_used_ + bytes > slab_bytes_) {
    slab = allocate_pages(std::max(bytes, kSlab));
    slab_ = slab;
    slab_bytes_ = std::max(bytes, kSlab);
    slab_used_ = 0;
  }
  std::byte* const start = slab.get() + slab_used_;
  slab_used_ += bytes;
  return {slab, reinterpret_cast<float*>(start)};
}

}  // namespace besra::cpu
