#include "heads/families/families.hpp"

namespace besra::heads {

std::span<const Family> families() {
  static constexpr Family kFamilies[] = {
      {"darknet", read_darknet},
      {"detr", read_detr},
  };
  return kFamilies;
}

}  // namespace besra::heads
