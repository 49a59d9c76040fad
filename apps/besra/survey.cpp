#include "survey.hpp"

#include "heads/heads.hpp"
#include "resolve/resolve.hpp"
#include "text/specialize.hpp"

namespace besra::cli {

Survey survey(Model imported, const Options& options, Size source) {
  Survey result;
  try {
    result.model = resolve(imported, options);
    result.detector = outline_of(result.model);
    result.input_shapes =
        input_shapes(result.detector, place(*result.model.preprocess, source).input);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::kInvalidArgument) throw;
    result.model = result.detector = std::move(imported);
    result.head_problem = error.what();
    result.input_shapes = declared_shapes(result.model.network, options.preprocess.size);
  }
  return result;
}

}  // namespace besra::cli
