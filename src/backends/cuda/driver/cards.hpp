#pragma once

// What a driver does not tell of its GPU, and the data sheets of a few cards.

#include <string_view>

#include "backends/cuda/driver/device_info.hpp"

namespace besra::cuda {

/// Adds the facts that follow from the name and the compute capability.
DeviceInfo with_architecture(DeviceInfo device);

/// "t4", "a10", "a100" or "h100", to plan and compile for without having it.
DeviceInfo card_named(std::string_view name);

/// For the debug log, with all that the cost model asks. bench/gpu/fit_costs.cpp reads it.
std::string to_string(const DeviceInfo& device);

/// The device with its kernels compiled for an older architecture, and only what that one has.
DeviceInfo held_to_capability(DeviceInfo device, int capability);

/// The device under a value of BESRA_CUDA_LIMITS, which may be empty. Its multiprocessors and its
/// memory stay its own. Throws kInvalidArgument for an unknown value, or a card that has more.
DeviceInfo under_limits(DeviceInfo device, std::string_view limits);

}  // namespace besra::cuda
