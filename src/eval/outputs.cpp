#include "eval/outputs.hpp"

#include "runtime/image_runner.hpp"

namespace besra {

void check_outputs(const Detector& detector, const EvalJob& job, const DataSet& data) {
  if (job.results.empty() && job.plot.empty()) return;
  require(job.results.lexically_normal() != job.plot.lexically_normal(),
          ErrorCode::kInvalidArgument, "{}: cannot hold both the results and the plot",
          job.plot.string());
  OutputGuard guard = ImageRunner::of(detector).guard();
  guard.set_overwrite(job.overwrite);
  guard.protect(data.files);
  for (const Sample& sample : data.samples) guard.protect({&sample.image, 1});
  // Each is known by how Besra begins it.
  guard.check(job.results, [](const Bytes& old) {
    return old.size() == 0 || old.text() == "[]\n" || old.text().starts_with("[\n{\"image_id\":");
  });
  guard.check(job.plot, [](const Bytes& old) {
    return old.size() == 0 || old.text().starts_with(kPlotOpening);
  });
}

}  // namespace besra
