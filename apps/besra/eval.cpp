#include "commands.hpp"
#include "console.hpp"
#include "core/error.hpp"
#include "core/text.hpp"
#include "eval/evaluate.hpp"

namespace besra::cli {

ExitStatus eval(const Arguments& arguments) {
  require(arguments.plot.empty() || lowercase(arguments.plot.extension().string()) == ".svg",
          ErrorCode::kInvalidArgument, "--plot writes SVG, so its file must end in .svg");
  const Detector detector(arguments.model, arguments.options);
  std::optional<ProgressBar> bar;
  const auto advance = [&](std::size_t total) { (bar ? *bar : bar.emplace(total)).advance(); };
  // Only the flags take the place of the thresholds that suit a measurement, not a file's.
  const Evaluation evaluation =
      evaluate(detector, {arguments.annotations, arguments.images, arguments.options.detect,
                          arguments.options.batch.opt, arguments.output, advance, arguments.plot});
  print(arguments.format == Format::kJson ? as_json(evaluation) : as_table(evaluation));
  return kSuccess;
}

}  // namespace besra::cli
