#pragma once

#include "backends/cuda/conv/kernels/hopper.cuh"

namespace besra::cuda {

inline void pin(unsigned& operand) { asm volatile("" : "+r"(operand)::"memory"); }

template <class T, int kRows>
void pin(T (&values)[kRows][4]) {
#pragma unroll
  for (int index = 0; index < 4 * kRows; ++index) pin(values[index / 4][index % 4]);
}

/// Named barriers give the warpgroups the tensor cores in rotation. Left alone, they would all
/// multiply at once, and then all activate at once.
template <bool kIsOn>
class Rotation {
 public:
  explicit Rotation(int warpgroup) : own_(warpgroup) {
    if (kIsOn && own_ == kConsumerWarpgroups - 1) pass_on();
  }

  template <class Multiplications>
  void run(const Multiplications& multiplications) const {
    if (kIsOn) asm volatile("bar.sync %0, 256;" ::"r"(1 + own_) : "memory");
    begin_multiplications();
    multiplications();
    commit_multiplications();
    if (kIsOn) pass_on();
    await_multiplications<0>();
  }

 private:
  void pass_on() const {
    asm volatile("bar.arrive %0, 256;" ::"r"(1 + (own_ + 1) % kConsumerWarpgroups) : "memory");
  }

  int own_;
};

}  // namespace besra::cuda
