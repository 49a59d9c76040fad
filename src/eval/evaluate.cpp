#include "eval/evaluate.hpp"

#include <limits>

#include "core/error.hpp"
#include "core/log.hpp"
#include "eval/categories.hpp"
#include "eval/coco_results.hpp"
#include "eval/outputs.hpp"
#include "image/read_ahead.hpp"
#include "runtime/image_runner.hpp"

namespace besra {
namespace {

constexpr int kCocoDetections = 100;
constexpr int kCocoPoses = 20;
constexpr int kAerialDetections = 2000;
constexpr int kBoxesOfALevel = 1000;

/// Any detection shows what the model gives besides boxes.
std::optional<Detection> any_detection(const Detector& detector, const Image& image,
                                       const Prompts& prompts) {
  const Detections found =
      detector.detect(image, {.score = 0, .top_k = 1, .max_detections = 1, .prompt = prompts});
  return found.empty() ? std::nullopt : std::optional(found[0]);
}

/// A model that does not count its classes, and has no names, gives any id.
std::vector<std::string> class_names_of(const Detector& detector) {
  std::vector<std::string> names = detector.labels();
  if (!names.empty()) return names;
  for (int id = 0; id < kUncountedClasses; ++id) names.push_back(std::to_string(id));
  return names;
}

/// The prompts of an open-vocabulary model that was given none.
Prompts category_names(const EvalJob& job) {
  const DataSet data = read_data_set(job.annotations, job.images, {.outlines = false});
  Prompts names;
  for (const Category& category : data.categories) {
    if (!category.is_parent && !category.name.empty()) names.push_back(category.name);
  }
  require(!data.has_model_classes && !names.empty(), ErrorCode::kInvalidArgument,
          "{}: does not name its classes, so give --prompt for each, in the order of their ids",
          job.annotations.string());
  return names;
}

std::vector<int> match_classes(const Model& model, const std::vector<std::string>& names,
                               const DataSet& data) {
  // Names count the classes of a head that does not.
  const auto count = static_cast<int>(names.size());
  return match_categories(
      names,
      {counts_its_classes(model.head.family, count) ? count : 0, classes_of(model).has_background},
      data);
}

/// Where classes are chosen, the figures are those of their categories.
void keep_classes(const std::vector<int>& classes, const std::vector<int>& matches, DataSet& data) {
  if (classes.empty()) return;
  std::vector<bool> is_kept(data.categories.size());
  for (const int id : classes) {
    // The detector refuses an id that is no class.
    if (id < 0 || id >= std::ssize(matches)) return;
    if (matches[id] >= 0) is_kept[matches[id]] = true;
  }
  for (Sample& sample : data.samples)
    std::erase_if(sample.objects, [&](const Object& object) { return !is_kept[object.category]; });
  require(std::ranges::count(used_categories(data), true) > 0,
          "no object is of the chosen classes");
}

std::vector<Task> choose_tasks(const Detection& example, const DataSet& data) {
  const auto has_labels = [&](Task task) {
    return std::ranges::any_of(data.samples, [&](const Sample& sample) {
      return std::ranges::any_of(sample.objects,
                                 [&](const Object& object) { return serves(object, task); });
    });
  };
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
    const Model& model = ImageRunner::of(detector).model();
    if (takes_prompts(model) && selection_.prompt.empty())
      selection_.prompt = model.labels.empty() ? category_names(job) : model.labels;
    const std::vector<std::string> names =
        takes_prompts(model) ? selection_.prompt : class_names_of(detector);
    const Detection example = read_data(names);
    const Selection stored = selection_of(model.head, selection_);
    with_context(job.annotations.string(), [&] {
      require(std::ranges::count(used_categories(data_), true) > 0,
              "the annotations hold no objects");
      categories_ = match_classes(model, names, data_);
      categories_.resize(names.size(), -1);
      keep_classes(stored.classes, categories_, data_);
    });
    warn_of_unknown_categories(data_, categories_);

    selection_.score = selection_.score.value_or(0.001F);
    if (selection_.nms || detector.info().has_nms) selection_.iou = selection_.iou.value_or(0.65F);
    // A YOLOE's classes compete by default, but Ultralytics measures it class by class.
    const auto why = model.evidence.find("nms");
    if (model.text && !selection_.nms && stored.nms == NmsMode::kAgnostic &&
        why != model.evidence.end() && why->second.source == Evidence::kAssumed) {
      selection_.nms = NmsMode::kClass;
    }
    selection_.top_k = selection_.top_k.value_or(stored.top_k_per_level ? kBoxesOfALevel : 0);
    selection_.multi_label = selection_.multi_label.value_or(true);
    const int limit =
        selection_.max_detections.value_or(example.rotated ? kAerialDetections : kCocoDetections);
    selection_.max_detections = limit;
    const int most = limit == 0 ? std::numeric_limits<int>::max() : limit;
    for (const Task task : choose_tasks(example, data_)) {
      scorers_.emplace_back(
          task, data_.categories.size(),
          task == Task::kKeypoints && !job.selection.max_detections ? kCocoPoses : most);
    }
    // Before the run, so that a wrong path does not cost all of it.
    check_outputs(detector, job, data_);
    if (!job.plot.empty()) plot_.emplace(job.plot);
    if (!job.results.empty()) results_.emplace(job.results);
  }

  Evaluation run() {
    std::vector<fs::path> paths;
    paths.reserve(data_.samples.size());
    for (const Sample& sample : data_.samples) paths.push_back(sample.image);
    ReadAhead reader(paths, job_.batch, {detector_.info().levels});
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
    if (plot_) {
      plot_->write(bytes_of(as_svg(evaluation)));
      plot_->commit();
    }
    return evaluation;
  }

 private:
  /// Returns one of the model's detections, on which the reading depends.
  Detection read_data(const std::vector<std::string>& names) {
    const auto read = [&](const Detection& example) {
      data_ = read_data_set(
          job_.annotations, job_.images,
          {names, static_cast<int>(example.keypoints.size()), example.mask || example.rotated});
    };
    std::optional<Detection> example = any_detection(detector_, Image(64, 64), selection_.prompt);
    read(example.value_or(Detection{}));
    if (example) return *example;
    // A network with a threshold of its own finds nothing in a blank picture.
    for (const Sample& sample : data_.samples) {
      example = any_detection(detector_, read_image(sample.image, {detector_.info().levels}),
                              selection_.prompt);
      if (example) break;
    }
    if (example && (example->mask || example->rotated || !example->keypoints.empty()))
      read(*example);
    return example.value_or(Detection{});
  }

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
  std::optional<AtomicFile> plot_;
  bool has_results_ = false;
};

}  // namespace

Evaluation evaluate(const Detector& detector, const EvalJob& job) {
  return Evaluator(detector, job).run();
}

}  // namespace besra
