#include "backends/cuda/driver/cards.hpp"

#include <algorithm>
#include <optional>

#include "core/error.hpp"

namespace besra::cuda {
namespace {

/// For FP16 operands, in a cycle of one multiprocessor, by wgmma on Hopper and else by mma.sync.
int tensor_products(int capability) {
  if (capability == 90) return 2048;
  const bool is_wide =
      capability == 80 || capability == 87 || (100 <= capability && capability < 120);
  return is_wide ? 1024 : 512;
}

std::optional<DeviceInfo> data_sheet(std::string_view name) {
  if (name == "t4") return {{"T4", 75, 40, 64 << 10, 4 << 20, 1, 64 << 10, 1024, 1590, 320}};
  if (name == "a10") return {{"A10", 86, 72, 99 << 10, 6 << 20, 1, 100 << 10, 1536, 1695, 600}};
  if (name == "a100") {
    return {{"A100", 80, 108, 163 << 10, 40 << 20, 1, 164 << 10, 2048, 1410, 1555}};
  }
  if (name == "h100") {
    return {{"H100", 90, 132, 227 << 10, 50 << 20, 8, 228 << 10, 2048, 1980, 3352}};
  }
  return std::nullopt;
}

/// Leaves what every GPU from Turing on has.
void keep_to_mma(DeviceInfo& device) {
  if (device.has_wgmma) {
    // Hopper's mma.sync reaches about five eighths of its peak.
    device.half_products = device.half_products * 5 / 8;
    device.integer_products = device.integer_products * 5 / 8;
  }
  device.has_wgmma = device.has_programmatic_launch = false;
  device.largest_cluster = 1;
}

}  // namespace

DeviceInfo with_architecture(DeviceInfo device) {
  const int products = tensor_products(device.capability);
  // GeForce cards halve their rate where the sums are FP32.
  const bool is_geforce = device.name.find("GeForce") != std::string::npos;
  device.half_products = is_geforce ? products / 2 : products;
  device.integer_products = 2 * products;
  device.has_wgmma = device.capability == 90;
  device.has_async_copy = device.capability >= 80;
  device.has_programmatic_launch = device.capability >= 90;
  return device;
}

DeviceInfo card_named(std::string_view name) {
  const std::optional<DeviceInfo> card = data_sheet(name);
  require(card.has_value(), ErrorCode::kInvalidArgument,
          "'{}' is not a known card: those are t4, a10, a100 and h100", name);
  return with_architecture(*card);
}

std::string to_string(const DeviceInfo& device) {
  return fmt::format(
      "{}: {} multiprocessors at {} MHz, {} GB/s, {} bytes of L2, {} FP16 and {} INT8 products a "
      "cycle, async copies {:d}, programmatic launch {:d}",
      device.name, device.multiprocessors, device.megahertz, device.gigabytes_per_second,
      device.l2_bytes, device.half_products, device.integer_products, device.has_async_copy,
      device.has_programmatic_launch);
}

DeviceInfo held_to_capability(DeviceInfo device, int capability) {
  if (capability == device.capability) return device;
  if (capability < 90) keep_to_mma(device);
  device.capability = capability;
  device.has_async_copy = capability >= 80;
  device.runs_ptx = true;
  return device;
}

DeviceInfo under_limits(DeviceInfo device, std::string_view limits) {
  if (limits.empty()) return device;
  require(limits == "mma" || limits == "t4" || limits == "a10" || limits == "a100",
          ErrorCode::kInvalidArgument, "BESRA_CUDA_LIMITS must be mma, t4, a10 or a100, not '{}'",
          limits);
  if (limits != "mma") {
    const DeviceInfo card = card_named(limits);
    require(card.capability <= device.capability &&
                card.shared_bytes_per_block <= device.shared_bytes_per_block,
            ErrorCode::kInvalidArgument,
            "BESRA_CUDA_LIMITS={} needs a GPU that has all that the {} has, and the {} does not",
            limits, card.name, device.name);
    device = held_to_capability(device, card.capability);
    device.shared_bytes_per_block = card.shared_bytes_per_block;
    device.shared_bytes_per_multiprocessor = card.shared_bytes_per_multiprocessor;
    device.threads_per_multiprocessor =
        std::min(device.threads_per_multiprocessor, card.threads_per_multiprocessor);
  }
  keep_to_mma(device);
  // Tuning results are kept under the name.
  device.name += fmt::format(" under the limits '{}'", limits);
  return device;
}

}  // namespace besra::cuda
