#pragma once

#include <cstdint>
#include <string>

namespace besra::cuda {

/// The least that a kernel has to do.
struct Work {
  double bytes = 0;       ///< Read and written.
  double products = 0;    ///< Multiplications, each with its addition.
  int element_bytes = 2;  ///< Of what is multiplied: 1 for INT8, 2 for FP16 and 4 for FP32.
};

/// What planning and compiling need to know of a GPU. Ask these facts, and not `capability`.
struct DeviceInfo {
  std::string name;
  int capability = 0;  ///< What kernels are compiled for: 75 for Turing, 90 for Hopper.
  int multiprocessors = 0;
  int shared_bytes_per_block = 0;  ///< The most that a kernel can ask for.
  int l2_bytes = 0;
  int largest_cluster = 1;  ///< In blocks. Only an open Device knows it.
  int shared_bytes_per_multiprocessor = 0;
  int threads_per_multiprocessor = 0;
  int megahertz = 0;
  int gigabytes_per_second = 0;        ///< The memory's peak.
  bool is_integrated = false;          ///< Its memory is the host's, as on a Jetson.
  bool reads_pageable_memory = false;  ///< Kernels can address ordinary host memory.

  // These follow from the architecture.
  int half_products = 0;  ///< The tensor cores' peak in a cycle of one multiprocessor.
  int integer_products = 0;
  bool has_wgmma = false;       ///< With the TMA. Only Hopper has it: later GPUs do not.
  bool has_async_copy = false;  ///< cp.async.
  bool has_programmatic_launch = false;
  bool runs_ptx = false;  ///< The GPU is newer than `capability`, so the driver translates kernels.

  /// As many as the whole GPU holds at once.
  std::int64_t resident_threads() const {
    return std::int64_t{multiprocessors} * threads_per_multiprocessor;
  }
  /// The peak of one multiprocessor, for elements of 1, 2 or 4 bytes.
  double products_per_cycle(int element_bytes) const;
  /// What moving the bytes takes, whatever the kernel. A few are taken to be in the L2 cache.
  double memory_cycles(double bytes) const;
  /// Whether the work is so short that programmatic dependent launch pays. That puts blocks
  /// wherever there is room, which can leave some multiprocessors with twice the work.
  bool is_brief(const Work& work) const;
};

}  // namespace besra::cuda
