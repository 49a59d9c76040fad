#include "core/isa.hpp"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/error.hpp"
#include "core/text.hpp"

namespace besra {
namespace {

constexpr std::array<std::string_view, 4> kNames = {"baseline", "neon", "avx2", "avx512"};

Isa isa_cap() {
  const char* setting = std::getenv("BESRA_ISA");
  const std::string name = lowercase(trim(setting == nullptr ? "" : setting));
  if (name.empty()) return Isa::kAvx512;
  const auto* found = std::ranges::find(kNames, name);
  require(found != kNames.end(), ErrorCode::kInvalidArgument,
          "BESRA_ISA is '{}', but must be avx512, avx2, neon or baseline", printable(name));
  return static_cast<Isa>(found - kNames.begin());
}

}  // namespace

std::string_view name_of(Isa isa) { return kNames.at(static_cast<int>(isa)); }

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas;
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      isas.push_back(Isa::kAvx512);
    }
    isas.push_back(Isa::kAvx2);
  }
#elif defined(__aarch64__)
  isas.push_back(Isa::kNeon);
#endif
  isas.push_back(Isa::kBaseline);
  return isas;
}

Isa active_isa() {
  const Isa cap = isa_cap();
  const std::vector<Isa> isas = supported_isas();
  return *std::ranges::find_if(isas, [&](Isa isa) { return isa <= cap; });
}

bool has_bf16([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  return isa == Isa::kAvx512 && __builtin_cpu_supports("avx512bf16");
#else
  return false;
#endif
}

}  // namespace besra
