#pragma once

#include "backends/cuda/pipeline/pipeline.hpp"
#include "plan/tile_merger.hpp"

namespace besra::cuda {

/// For the pipelines that make_pipeline() gives for the same arguments, which must outlive it.
std::unique_ptr<TileMerger> make_tile_merger(Gpu& gpu, const RunQueue& queue, Staging& staging);

}  // namespace besra::cuda
