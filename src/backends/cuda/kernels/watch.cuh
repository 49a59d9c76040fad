#pragma once

// A value that passes FP16's range is stored as an infinity, and no kernel may lose that: it either
// stores something that is not finite in FP16 too, or raises the alarm of the image. Most
// convolutions do the first by their arithmetic alone, so they pay nothing.

namespace besra::cuda {

/// Notices numbers that are not finite: times zero, they alone give a NaN.
class Watch {
 public:
  void see(float x) { floats_ = fmaf(x, 0, floats_); }
  void see_halves(unsigned pair) {
    asm("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(halves_) : "r"(pair), "r"(0));
  }
  void see(const Watch& other) {
    floats_ += other.floats_;
    halves_ |= other.halves_;
  }
  bool is_alarmed() const { return __builtin_expect((floats_ != 0) | (halves_ != 0), 0); }

 private:
  float floats_ = 0;
  unsigned halves_ = 0;
};

}  // namespace besra::cuda
