#include "core/pages.hpp"

#include <sys/mman.h>

#include "core/error.hpp"

namespace besra {

std::shared_ptr<std::byte> allocate_pages(std::size_t bytes) {
  const std::size_t mapped = bytes + kHugePage;
  void* const base =
      ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(base != MAP_FAILED, ErrorCode::kOutOfMemory, "out of memory for {} bytes", bytes);
  void* start = base;
  std::size_t space = mapped;
  std::align(kHugePage, bytes, start, space);
  if (bytes >= kHugePage) ::madvise(start, bytes, MADV_HUGEPAGE);
  return {static_cast<std::byte*>(start), [=](std::byte*) { ::munmap(base, mapped); }};
}

}  // namespace besra
