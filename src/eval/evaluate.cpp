#include "eval/evaluate.hpp"

#include <limits>

#include "core/error.hpp"
#include "core/log.hpp"
#include "eval/coco_results.hpp"
#include "eval/outputs.hpp"
#include "image/image_files.hpp"

namespace besra {
namespace {

constexpr int kCocoDetections = 100;
constexpr int kCocoPoses = 20;
constexpr int kAerialDetections = 2000;

/// Any detection shows what the model gives besides boxes.
Detection any_detection(const Detector& detector) {
  const Detections found =
      detector.detect(Image(64, 64), {.score = 0, .top_k = 1, .max_detections = 1});
  return found.empty() ? Detection{} : found[0];
}

std::vector<Task> choose_tasks(const Detection& example, const DataSet& data) {
  const auto has_labels = [&](Task task) {
    return std::ranges::any_of(data.samples, [&](const Sample& sample) {
      return std::ranges::any_of(sample.objects,
                                 [&](const Object& object) { return serves(object, task); });
    });
  };
  require(has_labels(Task::kBoxes), "the annotations hold no objects");
  std::vector<Task> tasks = {example.rotated && has_labels(Task::kRotated) ? Task::kRotated
                                                                           : Task::kBoxes};
  if (example.mask && has_labels(Task::kMasks)) tasks.push_back(Task::kMasks);
  if (!example.keypoints.empty() && has_labels(Task::kKeypoints)) tasks.push_back(Task::kKeypoints);
  return tasks;
}

void warn_of_unknown_categories(const DataSet& data, const std::vector<int>& matches) {
  std::vector<bool> missing = used_categories(data);
  for (const int match : matches) {
    if (match >= 0) missing[match] = false;
  }
  std::vector<std::string> names;
  for (std::size_t i = 0; i < missing.size(); ++i) {
    if (missing[i]) names.push_back(data.categories[i].name);
  }
  if (!names.empty())
    warn("the model has no class for {} categories, which score 0: {}", names.size(), names);
}

class Evaluator {
 public:
  Evaluator(const Detector& detector, const EvalJob& job)
      : detector_(detector), job_(job), selection_(job.selection) {
    const Detection example = any_detection(detector);
    const ReadLog log;
    data_ = read_data_set(job.annotations, job.images,
                          {detector.labels(), static_cast<int>(example.keypoints.size())});
    check_outputs(detector, job, data_, log.files());
    const std::vector<Task> tasks = with_context(job.annotations.string(), [&] {
      categories_ = match_categories(detector.labels(), data_);
      return choose_tasks(example, data_);
    });
    warn_of_unknown_categories(data_, categories_);

    selection_.score = selection_.score.value_or(0.001F);
    if (selection_.nms || detector.info().has_nms) selection_.iou = selection_.iou.value_or(0.65F);
    selection_.multi_label = true;
    const int limit =
        selection_.max_detections.value_or(example.rotated ? kAerialDetections : kCocoDetections);
    selection_.max_detections = limit;
    const int most = limit == 0 ? std::numeric_limits<int>::max() : limit;
    for (const Task task : tasks) {
      scorers_.emplace_back(task, data_.categories.size(),
                            task == Task::kKeypoints ? kCocoPoses : most);
    }
    if (!job.results.empty()) results_.emplace(job.results);
  }

  Evaluation run() {
    std::vector<fs::path> paths;
    paths.reserve(data_.samples.size());
    for (const Sample& sample : data_.samples) paths.push_back(sample.image);
    ReadAhead reader(paths, job_.batch);
    for (std::size_t done = 0; done < paths.size();) {
      std::vector<Image> images(std::min<std::size_t>(job_.batch, paths.size() - done));
      std::ranges::generate(images, [&] { return reader.next(); });
      for (Detections& found :
           detector_.detect(std::vector<ImageView>(images.begin(), images.end()), selection_)) {
        add(data_.samples[done++], std::move(found));
        if (job_.on_image) job_.on_image(paths.size());
      }
    }
    if (results_) {
      results_->write(bytes_of(has_results_ ? "\n]\n" : "[]\n"));
      results_->commit();
    }
    Evaluation evaluation{paths.size(), data_.categories};
    for (const CocoScorer& scorer : scorers_) evaluation.tasks.push_back(scorer.finish());
    return evaluation;
  }

 private:
  void add(const Sample& sample, Detections found) {
    const Size size{found.width, found.height};
    for (Detection& detection : found.items) {
      detection.class_id =
          detection.class_id < std::ssize(categories_) ? categories_[detection.class_id] : -1;
    }
    std::erase_if(found.items, [](const Detection& detection) { return detection.class_id < 0; });
    const std::vector<Object> objects = objects_in(sample, size);
    with_context(sample.image.string(), [&] {
      for (CocoScorer& scorer : scorers_) scorer.add(found, objects);
    });
    if (!results_) return;
    std::string text;
    for (const Detection& detection : found) {
      text += std::exchange(has_results_, true) ? ",\n" : "[\n";
      text += as_coco_result(sample.id, data_.categories[detection.class_id].id, detection, size);
    }
    results_->write(bytes_of(text));
  }

  const Detector& detector_;
  const EvalJob& job_;
  DetectOptions selection_;
  DataSet data_;
  std::vector<int> categories_;  ///< By class id.
  std::vector<CocoScorer> scorers_;
  std::optional<AtomicFile> results_;
  bool has_results_ = false;
};

}  // namespace

Evaluation evaluate(const Detector& detector, const EvalJob& job) {
  return Evaluator(detector, job).run();
}

}  // namespace besra
