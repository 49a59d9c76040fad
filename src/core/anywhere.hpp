#pragma once

/// Marks a function of a header that both the host's compiler and NVRTC compile.
#ifdef __CUDACC__
#define BESRA_ANYWHERE __host__ __device__ inline
#else
#define BESRA_ANYWHERE inline
#endif
