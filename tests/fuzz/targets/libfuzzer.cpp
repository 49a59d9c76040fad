// libFuzzer's way into the target that BESRA_FUZZ_TARGET names.
#include <algorithm>
#include <cstdlib>

#include "besra/log.hpp"
#include "core/error.hpp"
#include "fuzz/targets/targets.hpp"

namespace {

const besra::fuzz::Target& chosen_target() {
  const char* name = std::getenv("BESRA_FUZZ_TARGET");
  const auto targets = besra::fuzz::targets();
  const auto found =
      std::ranges::find(targets, name != nullptr ? name : "", &besra::fuzz::Target::name);
  besra::require(found != targets.end(), "BESRA_FUZZ_TARGET must name a folder of seeds");
  besra::set_log_callback([](besra::LogLevel, std::string_view) {});
  return *found;
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const char* data, std::size_t size) {
  static const besra::fuzz::Target& target = chosen_target();
  besra::fuzz::refusal_of(target, {data, size});
  return 0;
}
