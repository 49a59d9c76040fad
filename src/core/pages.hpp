#pragma once

#include <cstddef>
#include <memory>

namespace besra {

constexpr std::size_t kHugePage = std::size_t{2} << 20;

/// Zeroed memory straight from the system, in huge pages where it is large enough for one.
std::shared_ptr<std::byte> allocate_pages(std::size_t bytes);

}  // namespace besra
