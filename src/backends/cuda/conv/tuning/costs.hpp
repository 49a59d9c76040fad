#pragma once

// Guesses at the time of a kernel in a chain of launches. They decide which candidates the tuner
// tries first, and what runs when it has no time to try any.

#include "backends/cuda/conv/launchers/mma.hpp"
#include "backends/cuda/conv/launchers/wgmma.hpp"

namespace besra::cuda::conv {

// Mostly cycles for each of something, fitted to timings on an H100 by bench/gpu/fit_costs.cpp.

struct MmaCosts {
  double launch = 1000;
  double block = 270;
  double warp = 23;
  double multiplication = 0.95;  ///< As a share of the time at the tensor cores' peak.
  double dependent_step = 39;
  double shared_wavefront = 2;
  double load_pass = 15;
  double step = 28;
  double output = 1.31;
  double partial = 4.5;
  double byte = 0.043;
  double weight_byte = 0.0064;
  double hidden_weight_byte = 0.0024;
  double latency = 79;
  double blocking_latency = 700;
  double serial_instruction = 3.3;
  double split = 26;
  double cluster = 2300;
  double crowding = 230;
  double memory = 1.04;
};

struct WideCosts {
  double launch = 2590;
  double first_byte = 0.0301;
  double multiplication = 1;  ///< As a share of the time at the tensor cores' peak.
  double shared_wavefront = 0.961;
  double instruction = 1.75;
  double copy = 6.06;  ///< In instructions.
  double input_byte = 0.0204;
  double input_pixel = 1.72;  ///< For each chunk of a pixel.
  double streamed_byte = 0.0153;
  double output_byte = 0.0442;
  double output = 3.98;  ///< For each of a lane's, in one quarter of a multiprocessor.
  double special_output = 7.96;
  double residual_output = 1.94;
  double exposed_epilogue = 0.92;  ///< The share that other blocks do not hide.
  double lone_warp = 1.07;         ///< A factor where a quarter has only one warp of the block.
  double barrier = 49.3;
  double exposed_barrier = 15.4;
  double contention = 0.0647;
  double latency = 703;
  double tile = 307;
  double late_residual = 801;
  double memory = 0.902;
};

struct WgmmaCosts {
  double launch = 700;
  double block = 870;
  double multiplication = 1.17;
  double shared_wavefront = 1.02;
  double lone_group = 0.0084;
  double part = 180;
  double tile = 360;
  double input_byte = 0.019;
  double streamed_byte = 0.0076;
  double tma_row = 1.44;
  double output = 0.05;
  double special_output = 0.045;
  double thread_output = 3.3;
  double latency = 790;
  double weight_byte = 0.0029;
  double hidden_weight_byte = 0.012;
  double first_byte = 0.018;
  double crowding = 110;
  double memory = 0.989;
  double multicast_byte = 0.7;  ///< As a share of the usual cost.
  double cluster = 300;
  double measured_slab = 300;  ///< For a layer norm, in each block of 64 pixels.
  double measuring = 1.02;
  // Factors on a main loop whose warps compete with another consumer's epilogue.
  double measuring_in_ping_pong = 1.22;
  double gelu_in_ping_pong = 1.09;
};

struct Costs {
  MmaCosts mma;
  WideCosts wide;
  WgmmaCosts wgmma;
};

inline constexpr Costs kFittedCosts;

/// A busy GPU runs below its top clock.
inline double cycles_per_microsecond(const DeviceInfo& device) { return 0.884 * device.megahertz; }

double estimate_cycles(const Geometry& layer, const Mma& mma, const DeviceInfo& device,
                       const Costs& costs = kFittedCosts);
double estimate_cycles(const Geometry& layer, const Wgmma& wgmma, const DeviceInfo& device,
                       const Costs& costs = kFittedCosts);

}  // namespace besra::cuda::conv
