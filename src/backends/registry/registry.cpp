#include "backends/registry/registry.hpp"

#include <charconv>

#include "backends/cpu/cpu.hpp"
#include "backends/reference/reference_backend.hpp"
#include "backends/registry/cuda_module.hpp"
#include "backends/registry/other_runtime.hpp"
#include "core/device.hpp"
#include "core/isa.hpp"
#include "core/limits.hpp"
#include "core/text.hpp"
#include "core/thread_pool.hpp"

namespace besra {
namespace {

constexpr ErrorCode kWrong = ErrorCode::kInvalidArgument;

void check_batch(const BatchRange& batch) {
  const int highest = batch.max == 0 ? limits::kBatch : batch.max;
  require(
      1 <= batch.min && batch.min <= batch.opt && batch.opt <= highest && highest <= limits::kBatch,
      kWrong, "the batch sizes need 1 <= min <= opt <= max <= {}, not {}, {}, {}", limits::kBatch,
      batch.min, batch.opt, batch.max);
}

}  // namespace

std::unique_ptr<Backend> make_backend(const Options& options) {
  const std::optional<int> gpu = parse_device(options.device);
  check_batch(options.batch);
  const bool wants_reference = options.backend == kReferenceBackend;
  require(!names_other_runtime(options.backend), kWrong,
          "this works only with Besra's own back ends, not with '{}'", printable(options.backend));
  require(options.backend.empty() || options.backend == kAutomaticBackend || wants_reference,
          kWrong,
          "there is no back end '{}': leave it out for the device's own, or give {}, {} or {}",
          printable(options.backend), kAutomaticBackend,
          fmt::to_string(fmt::join(kOtherRuntimes, ", ")), kReferenceBackend);
  if (gpu) {
    require(!wants_reference, kWrong, "the reference back end runs only on the CPU");
    return cuda_module().make_backend(options, *gpu);
  }
  require(options.precision != Precision::kFp16, ErrorCode::kUnsupported,
          "the CPU computes in fp32; fp16 needs a GPU");
  return wants_reference ? make_reference_backend() : make_cpu_backend(options);
}

std::vector<BackendStatus> list_backends() {
  std::vector<BackendStatus> backends{
      {"--device cpu", fmt::format("{}, {} cores", name_of(active_isa()), available_cores())},
      {"--backend reference", "plain loops, for checking"}};
  try {
    int gpu = 0;
    for (const std::string& description : cuda_module().describe_gpus()) {
      backends.push_back({fmt::format("--device cuda:{}", gpu++), description});
    }
  } catch (const Error& error) {
    backends.push_back({"--device cuda", error.what(), false});
  }
  return backends;
}

}  // namespace besra
