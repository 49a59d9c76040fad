#pragma once

#include <cmath>

#include "backends/cuda/conv/launchers/geometry.hpp"

namespace besra::cuda::conv {

struct Candidate {
  ConvTactic tactic;
  double cycles = 0;  ///< An estimate, which only decides what is tried first.
};

/// A kernel, with the host's side of it.
struct Family {
  std::string_view name;
  /// None if the family cannot run the layer.
  std::vector<Candidate> (*candidates)(const Geometry&, const DeviceInfo&);
  std::vector<std::byte> (*pack)(const Geometry&, const ConvTactic&, const Weights&);
  /// All that pack() depends on, besides the constants themselves and the input's type.
  std::vector<int> (*packing)(const Geometry&, const ConvTactic&);
  Launch (*kernel)(const Geometry&, const ConvTactic&);
  Arguments (*arguments)(const Geometry&, const ConvTactic&, const ConvAddresses&, ConvOrder);
};

extern const Family kPlainFamily;
extern const Family kDirectFamily;
extern const Family kDepthwiseFamily;
extern const Family kMmaFamily;
extern const Family kWideFamily;
extern const Family kWgmmaFamily;

/// Of every family but the plain one.
std::vector<Candidate> all_candidates(const ConvProblem& problem, const DeviceInfo& device);

/// For the kernels that take nothing but the addresses and the order.
Arguments address_arguments(const Geometry& layer, const ConvTactic& tactic,
                            const ConvAddresses& addresses, ConvOrder order);

/// The registers that each thread can have while `blocks` blocks share a multiprocessor, each
/// quarter of which has 512 for every lane.
constexpr int register_limit(int warps, int blocks) {
  return std::min(255, static_cast<int>(512 / ceil_div(warps * blocks, 4)) / 8 * 8);
}

/// Likewise the shared memory of each block. The driver may keep some for each.
inline int shared_limit(const DeviceInfo& device, int blocks) {
  const int reserved = device.shared_bytes_per_multiprocessor - device.shared_bytes_per_block;
  return device.shared_bytes_per_multiprocessor / blocks - reserved;
}

/// The time for work on several units at once: the longest, and more where others come close.
inline double overlapped(std::initializer_list<double> times) {
  double sum = 0;
  for (const double time : times) sum += time * time * time * time;
  return std::sqrt(std::sqrt(sum));
}

/// The cycles that memory needs for the layer, whatever the kernel.
inline double memory_cycles(const Geometry& layer, const DeviceInfo& device) {
  return device.memory_cycles(layer.traffic());
}

}  // namespace besra::cuda::conv
