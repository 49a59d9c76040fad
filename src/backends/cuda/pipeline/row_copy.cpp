#include "backends/cuda/pipeline/row_copy.hpp"

#if defined(__x86_64__)
#include <emmintrin.h>
#endif

#include <cstring>

#include "core/tensor.hpp"
#include "image/pixel_format.hpp"

namespace besra::cuda {
namespace {

constexpr std::size_t kLineBytes = 64;

void prefetch_to_l2(const std::uint8_t* line) { __builtin_prefetch(line, 0, 2); }

#if defined(__x86_64__)

/// Streaming stores do not read the lines that they replace, and the GPU finds them sooner in
/// memory than in a core's cache. As many bytes at `later` are prefetched, which makes it a third
/// faster.
void copy_bytes(std::byte* to, const std::uint8_t* from, const std::uint8_t* later,
                std::size_t bytes) {
  auto* next = reinterpret_cast<__m128i*>(to);
  const auto copy_vector = [&] {
    _mm_stream_si128(next++, _mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
    from += sizeof *next;
  };
  for (; bytes >= kLineBytes; bytes -= kLineBytes, later += kLineBytes) {
    prefetch_to_l2(later);
    for (std::size_t i = 0; i < kLineBytes / sizeof *next; ++i) copy_vector();
  }
  for (; bytes >= sizeof *next; bytes -= sizeof *next) copy_vector();
  if (bytes == 0) return;
  __m128i rest = _mm_setzero_si128();
  std::memcpy(&rest, from, bytes);
  _mm_stream_si128(next, rest);
}

void finish_copies() { _mm_sfence(); }

#else

void copy_bytes(std::byte* to, const std::uint8_t* from, const std::uint8_t* /*later*/,
                std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

void finish_copies() {}

#endif

/// `later_row` is fetched meanwhile, since the processor cannot foresee a jump to it.
template <int kPixelBytes>
void pick_pixels(std::byte* to, const std::uint8_t* row, const std::uint8_t* later_row,
                 std::span<const int> columns) {
  constexpr std::size_t kRun = 256;  // Pixels; their bytes are a multiple of the alignment.
  std::array<std::uint8_t, kRun * kPixelBytes> picked;
  for (std::size_t first = 0; first < columns.size(); first += kRun) {
    const auto run = columns.subspan(first, std::min(kRun, columns.size() - first));
    const std::size_t last = run.size() - 1;
    const std::size_t end = kPixelBytes * static_cast<std::size_t>(run[last]);
    for (std::size_t at = kPixelBytes * static_cast<std::size_t>(run[0]); at < end;
         at += kLineBytes) {
      prefetch_to_l2(later_row + at);
    }
    // A word is one move. What it takes of a neighbour is overwritten, so the last is exact.
    for (std::size_t i = 0; i < last; ++i) {
      std::memcpy(&picked[kPixelBytes * i], row + kPixelBytes * static_cast<std::size_t>(run[i]),
                  4);
    }
    std::memcpy(&picked[kPixelBytes * last], row + end, kPixelBytes);
    copy_bytes(to + kPixelBytes * first, picked.data(), picked.data(), kPixelBytes * run.size());
  }
}

}  // namespace

PlaneRows::PlaneRows(const ImageView& view, int index, const Footprint& footprint)
    : plane(view.planes[index]), rows(footprint.rows_of(index)), columns(footprint.columns.get()) {
  const PlaneExtent extent = plane_extent(view, index);
  count = rows != nullptr ? static_cast<int>(rows->lines.size()) : extent.rows;
  pixel_bytes = extent.row_bytes / view.width;
  row_bytes =
      columns != nullptr ? pixel_bytes * static_cast<int>(columns->lines.size()) : extent.row_bytes;
}

std::size_t PlaneRows::staged_pitch() const { return round_up(row_bytes, kStagedRowAlignment); }

void stage_rows(const PlaneRows& from, int first, int end, std::byte* to) {
  constexpr int kPrefetchBytes = 4096;
  const int rows_ahead = static_cast<int>(ceil_div(kPrefetchBytes, from.row_bytes));
  const bool picks = from.columns != nullptr && !from.columns->is_contiguous();
  const int skipped = from.columns != nullptr ? from.pixel_bytes * from.columns->lines.front() : 0;
  const std::size_t pitch = from.staged_pitch();
  for (int index = first; index < end; ++index, to += pitch) {
    const std::uint8_t* row = from.row(index);
    const std::uint8_t* later = from.row(std::min(index + (picks ? 1 : rows_ahead), end - 1));
    if (picks) {
      const auto pick = from.pixel_bytes == 3 ? pick_pixels<3> : pick_pixels<4>;
      pick(to, row, later, from.columns->lines);
    } else {
      copy_bytes(to, row + skipped, later + skipped, from.row_bytes);
    }
  }
  finish_copies();
}

}  // namespace besra::cuda
