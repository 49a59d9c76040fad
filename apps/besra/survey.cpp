#include "survey.hpp"

#include "heads/heads.hpp"
#include "resolve/resolve.hpp"

namespace besra::cli {

Survey survey(Model imported, const Options& options, Size source) {
  Survey result;
  try {
    result.model = resolve(imported, options);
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
