#include "survey.hpp"

#include "heads/heads.hpp"

namespace besra::cli {
namespace {

/// The declared shapes, with a batch of 1 and the user's size in an image's open extents.
std::optional<std::vector<Shape>> declared_shapes(const Network& network,
                                                  std::optional<Size> size) {
  std::vector<Shape> shapes;
  for (const TensorInfo& input : network.inputs) {
    Shape& shape = shapes.emplace_back(input.shape);
    if (!shape.empty() && shape[0] < 0) shape[0] = 1;
    const auto open = std::ranges::find(shape, -1);
    if (size && shape.size() == 4 && shape.end() - open >= 2 && open[1] < 0) {
      open[0] = size->height;
      open[1] = size->width;
    }
    if (std::ranges::count(shape, -1) > 0) return std::nullopt;
  }
  return shapes;
}

}  // namespace

Survey survey(Model imported, const Options& options, Size source) {
  Survey result{.model = imported};
  try {
    complete_model(result.model, options);
    result.input_shapes = input_shapes(result.model, place(*result.model.preprocess, source).input);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInvalidArgument) throw;
    result.model = std::move(imported);
    result.head_problem = error.what();
    result.input_shapes = declared_shapes(result.model.network, options.preprocess.size);
  }
  return result;
}

}  // namespace besra::cli
