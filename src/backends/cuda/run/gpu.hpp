#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "backends/cuda/driver/kernels.hpp"
#include "backends/cuda/plan/network_plan.hpp"
#include "backends/cuda/run/overflows.hpp"
#include "backends/cuda/run/worker.hpp"
#include "backends/cuda/tuning/choices.hpp"
#include "backends/cuda/tuning/gate.hpp"
#include "besra/options.hpp"
#include "besra/tensor.hpp"

namespace besra::cuda {

/// Weights on the device, each uploaded once for all the plans and clones that use it.
class Constants {
 public:
  /// `make` gives the bytes for `sources` in the form that `form` names. The memory is freed when
  /// the last of its users lets go.
  std::shared_ptr<const DeviceMemory> get(const std::vector<Tensor>& sources,
                                          const std::string& form, const Stream& stream,
                                          const std::function<std::vector<std::byte>()>& make);

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<const DeviceMemory>> uploaded_;
};

/// What a back end shares with its clones.
struct Gpu {
  std::shared_ptr<const Device> device;
  Options options;
  Kernels kernels;
  Constants constants;
  conv::ModelChoices choices;
  Overflows overflows;
  TrialGate gate;
  Worker worker;  ///< Last, since its jobs use all the rest.

  PlanOptions plan_options(int64_t images) const {
    const bool allows_half = options.precision != Precision::kFp32;
    PlanOptions result{.allows_half = allows_half,
                       .allows_integers = allows_half && options.precision != Precision::kFp16,
                       .device = device->info(),
                       .images = images};
    overflows.apply_to(result);
    return result;
  }
};

/// What all the plans of one back end share, and its clones do not.
struct RunQueue {
  Stream stream;
  Event last_run{Event::kUntimed};
};

/// Keeps a queue's runs in order, on whichever streams they are put. Its destructor waits for them,
/// so declare it after what they use.
class RunOrder {
 public:
  RunOrder(Gpu& gpu, const RunQueue& queue);

  /// `enqueue` puts a run on `stream`.
  void add(const Stream& stream, const std::function<void()>& enqueue) const;
  /// Waits for all the runs so far.
  void finish() const { last_->synchronize(); }

 private:
  TrialGate& gate_;
  std::shared_ptr<const Event> last_;
  std::shared_ptr<void> finishes_;
};

inline std::span<std::byte> bytes_in(const Tensor& tensor) {
  return {static_cast<std::byte*>(tensor.data()), tensor.byte_size()};
}

/// Throws kInvalidArgument unless kernels on the current device can reach `pointer`.
void check_reachable(const void* pointer, std::string_view what);

}  // namespace besra::cuda
