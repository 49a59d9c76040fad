#pragma once

#include <cstdint>

#include "core/tensor.hpp"

namespace besra::cpu {

/// An element that is only moved. It may alias any type.
template <std::size_t kBytes>
struct [[gnu::may_alias]] Opaque {
  std::byte bytes[kBytes];
};

/// Returns choose(Opaque<the size of dtype>()).
template <class Choose>
auto for_element_size(DType dtype, const Choose& choose) {
  switch (size_of(dtype)) {
    case 1:
      return choose(Opaque<1>());
    case 2:
      return choose(Opaque<2>());
    case 4:
      return choose(Opaque<4>());
    default:
      return choose(Opaque<8>());
  }
}

}  // namespace besra::cpu
