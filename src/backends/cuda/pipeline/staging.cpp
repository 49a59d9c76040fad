#include "backends/cuda/pipeline/staging.hpp"

#include <atomic>
#include <cstring>

#include "backends/cuda/pipeline/pinned_rows.hpp"
#include "core/tensor.hpp"
#include "image/pixel_format.hpp"

namespace besra::cuda {
namespace {

/// What one thread stages at a time.
constexpr std::size_t kPieceBytes = 64 << 10;
/// The first transfers are small, so that the bus starts early. They grow, since each costs as much
/// as 200 kB more would.
constexpr std::size_t kLeastTransfer = 512 << 10;
constexpr std::size_t kAmpleTransfer = 2 << 20;
constexpr int kPlaneAlignment = 128;

template <class Memory>
void reserve_at_least(Memory& memory, std::size_t bytes) {
  if (bytes <= memory.size()) return;
  memory = {};
  memory = Memory(bytes + bytes / 4);
}

}  // namespace

/// One set of images on its way. Its memory has the tables of stored lines, the staged planes, and
/// then, on the device alone, the planes that come straight from the caller's page-locked memory.
class Staging::Upload {
 public:
  Upload(Staging& staging, bool reads_pageable)
      : staging_(staging), reads_pageable_(reads_pageable) {}

  /// run() fills in the planes and tables of `image`, which must stay where it is.
  void add(DeviceImage& image, Footprint footprint) {
    const std::optional<ImageView> pinned = as_pinned(image.view);
    image.view.on_device = true;
    if (!pinned && reads_pageable_) return;
    if (pinned && (staging_.is_integrated_ || !fit_to_copy_engines(image.view, footprint))) {
      image.view.planes = pinned->planes;
      return;
    }
    for (int plane = 0; plane < plane_count(image.view.format); ++plane) {
      (pinned ? direct_ : staged_)
          .push_back({PlaneRows(image.view, plane, footprint), &image.view.planes[plane]});
    }
    add_table(footprint.rows[0], image.stored_rows[0]);
    add_table(footprint.rows[1], image.stored_rows[1]);
    add_table(footprint.columns, image.stored_columns);
  }

  void run(Buffers& buffers, const Stream& stream) {
    std::size_t bytes = 0;
    const auto take = [&](std::size_t more) {
      return std::exchange(bytes, bytes + round_up(static_cast<int64_t>(more), kPlaneAlignment));
    };
    for (auto& [lines, table] : tables_) table.offset = take(lines->places.size() * sizeof(int));
    for (Plane& plane : staged_) plane.offset = take(plane.from.staged_bytes());
    const std::size_t staged_bytes = bytes;
    for (Plane& plane : direct_) plane.offset = take(plane.from.staged_bytes());
    reserve_at_least(buffers.on_host, staged_bytes);
    if (!staging_.is_integrated_) reserve_at_least(buffers.on_device, bytes);
    const Address base =
        staging_.is_integrated_ ? buffers.on_host.address() : buffers.on_device.address();

    for (const auto& [lines, table] : tables_) {
      std::ranges::copy(std::as_bytes(std::span(lines->places)),
                        buffers.on_host.data() + table.offset);
      for (const int** user : table.users) *user = as_pointer<int>(base + table.offset);
    }
    for (const Plane& plane : direct_) {
      upload_rows(plane.from, base + plane.offset, stream);
      *plane.result = {as_pointer<std::uint8_t>(base + plane.offset), plane.from.row_bytes};
    }
    for (const Plane& plane : staged_) {
      *plane.result = {as_pointer<std::uint8_t>(base + plane.offset),
                       static_cast<std::ptrdiff_t>(plane.from.staged_pitch())};
    }
    stage({buffers.on_host.data(), staged_bytes}, base, stream);
  }

 private:
  struct Plane {
    PlaneRows from;
    ImageView::Plane* result;
    std::size_t offset = 0;
  };
  struct Table {
    std::vector<const int**> users;
    std::size_t offset = 0;
  };
  struct Piece {
    const PlaneRows* from;
    int first_row;
    int end_row;
    std::size_t offset;
  };

  /// Widens the footprint of a page-locked image to what the copy engines can take. Returns false
  /// if that would be over twice the rows, so that the kernel had better fetch them itself.
  static bool fit_to_copy_engines(const ImageView& view, Footprint& footprint) {
    footprint.columns = nullptr;
    for (int plane = 0; plane < plane_count(view.format); ++plane) {
      const PlaneRows wanted(view, plane, footprint);
      if (wanted.plane.pitch < 0) return false;
      if (count_sequences(wanted) > 0) continue;
      if (2 * wanted.count < plane_extent(view, plane).rows) return false;
      footprint.rows[std::min(plane, 1)] = nullptr;
      if (count_sequences(PlaneRows(view, plane, footprint)) == 0) return false;
    }
    return true;
  }

  void add_table(const std::shared_ptr<const LineSubset>& lines, const int*& user) {
    if (lines) tables_[lines].users.push_back(&user);
  }

  std::vector<Piece> cut_pieces() const {
    std::vector<Piece> pieces;
    for (const auto& [from, result, offset] : staged_) {
      const std::size_t pitch = from.staged_pitch();
      const int rows = static_cast<int>(std::max<std::size_t>(kPieceBytes / pitch, 1));
      for (int first = 0; first < from.count; first += rows) {
        pieces.push_back(
            {&from, first, std::min(first + rows, from.count), offset + first * pitch});
      }
    }
    return pieces;
  }

  /// All threads copy pieces in order, and between its own the caller sends what is complete.
  void stage(std::span<std::byte> on_host, Address on_device, const Stream& stream) const {
    const std::vector<Piece> pieces = cut_pieces();
    std::vector<std::atomic<bool>> is_staged(pieces.size());
    std::size_t complete = 0;
    std::size_t sent = 0;
    const auto send_up_to = [&](std::size_t end) {
      if (!staging_.is_integrated_)
        stream.upload(on_device + sent, on_host.subspan(sent, end - sent));
      sent = end;
    };
    staging_.threads_->for_each(
        std::ssize(pieces),
        [&](int64_t index) {
          const Piece& piece = pieces[index];
          stage_rows(*piece.from, piece.first_row, piece.end_row, &on_host[piece.offset]);
          is_staged[index] = true;
        },
        [&] {
          while (complete < pieces.size() && is_staged[complete]) ++complete;
          if (complete == pieces.size()) return;
          const std::size_t end = pieces[complete].offset;
          if (end - sent >= std::clamp(sent, kLeastTransfer, kAmpleTransfer)) send_up_to(end);
        });
    send_up_to(on_host.size());
  }

  Staging& staging_;
  bool reads_pageable_;
  std::vector<Plane> staged_;
  std::vector<Plane> direct_;
  std::map<std::shared_ptr<const LineSubset>, Table> tables_;
};

std::vector<DeviceImage> Staging::upload(std::span<const PlacedImage> images, const Stream& stream,
                                         int slot) {
  std::vector<DeviceImage> result;
  result.reserve(images.size());
  Upload upload(*this, reads_pageable_);
  for (const PlacedImage& placed : images) {
    DeviceImage& image = result.emplace_back(DeviceImage{placed});
    if (!placed.view.on_device) upload.add(image, footprints_.of(placed));
  }
  upload.run(buffers_[slot], stream);
  return result;
}

ImageView Staging::keep(const ImageView& image, const Stream& stream) {
  DeviceImage kept{{image}};
  // The result passes for a caller's device image, which the driver must know.
  Upload upload(*this, /*reads_pageable=*/false);
  upload.add(kept, {});
  upload.run(buffers_.back(), stream);
  return kept.view;
}

}  // namespace besra::cuda
