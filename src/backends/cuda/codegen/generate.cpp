#include "backends/cuda/codegen/generate.hpp"

namespace besra::cuda {

std::vector<GeneratedKernel> generate(const TaskContext& context) {
  switch (context.task.method) {
    case Task::kFormula:
      return generate_elements(context);
    case Task::kScatter:
      return generate_scatter(context);
    case Task::kPoolChain:
      return {generate_pool_chain(context)};
    case Task::kDeformableAttention:
      return {generate_deformable_attention(context)};
    case Task::kLines:
      return {generate_lines(context)};
    case Task::kTopK:
      return generate_top_k(context);
    case Task::kCompact:
      return generate_compact(context);
    case Task::kNms:
      return generate_nms(context);
    case Task::kMatMul:
      return {generate_matmul(context)};
    case Task::kAttention:
    case Task::kConv:
    case Task::kCustom:
      break;
  }
  fail(ErrorCode::kInternal, "no kernel is generated for {}", name_of(context.node().op));
}

}  // namespace besra::cuda
