#pragma once

#include "image/raster/raster.hpp"

namespace besra {

/// Builds the pictures of a GIF or an APNG, whose frames each repaint a part of a canvas.
class Animation {
 public:
  /// What becomes of a frame's part of the canvas before the next frame.
  enum class Disposal { kKeep, kClear, kRestore };

  struct Placement {
    std::int64_t left = 0, top = 0;
    bool blends = true;  ///< Otherwise the frame replaces what lies under it.
    Disposal disposal = Disposal::kKeep;
  };

  /// The canvas starts transparent.
  Animation(std::int64_t width, std::int64_t height) : width_(width), height_(height) {}

  /// Takes RGBA of 8 or 16 bits, the same each time, and gives it back with the whole canvas as its
  /// samples. What falls outside is left out.
  Raster add(Raster frame, const Placement& placement);

 private:
  template <class T>
  void paint(const Raster& frame, const Placement& placement);

  std::int64_t width_, height_;
  std::optional<Raster> canvas_;
  /// What the last frame's disposal puts back, and where.
  std::optional<Raster> under_;
  Placement under_at_;
};

}  // namespace besra
