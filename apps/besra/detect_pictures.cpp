#include "console.hpp"
#include "core/device.hpp"
#include "core/error.hpp"
#include "core/thread_pool.hpp"
#include "detect_job.hpp"
#include "file_lanes.hpp"
#include "image/read_ahead.hpp"
#include "interrupt.hpp"
#include "tracking.hpp"

namespace besra::cli {
namespace {

class PictureCommand {
 public:
  explicit PictureCommand(const DetectJob& job)
      : job_(job),
        batch_size_(job.config.options.batch.opt),
        every_(job.is_given("every") || job.arguments.track ? job.every() : 1),
        tracking_(job.arguments, job.detector.model().head) {
    choose_files();
    progress_.extend(files_.size());
  }

  ExitStatus run() {
    // Each core decodes about this many files while the GPU's engines and the clones start.
    constexpr int kFilesOfCore = 300;
    if (parse_device(job_.config.options.device) &&
        std::ssize(paths_) >= kFilesOfCore * available_cores() &&
        job_.arguments.draw_folder.empty()) {
      run_in_lanes();
    } else {
      run_in_batches();
    }
    return status_;
  }

 private:
  /// For --track and --every, each folder is a video, and so are the other files together.
  struct File {
    std::size_t input;
    int sequence;
  };
  struct Picture {
    File file;
    std::optional<Page> page;
    Image image;
  };

  void choose_files() {
    std::map<fs::path, int> sequences;
    std::map<int, std::int64_t> counts;
    for (std::size_t i = 0; i < job_.inputs.size(); ++i) {
      const Input& input = job_.inputs[i];
      if (input.is_video) continue;
      const fs::path folder = input.is_of_folder ? input.origin / input.subfolder : "";
      const int sequence = sequences.try_emplace(folder, sequences.size()).first->second;
      if (counts[sequence]++ % every_ != 0) continue;
      files_.push_back({i, sequence});
      paths_.emplace_back(input.location);
    }
  }

  void run_in_lanes() {
    FileLanes lanes(job_.detector, paths_, batch_size_, tracking_.selection());
    for (std::size_t i = 0; i < files_.size() && !was_interrupted(); ++i) {
      if (std::optional<Detections> found = lanes.next()) {
        write(files_[i], {}, *found);
      } else {
        take_pages(files_[i], ReadAhead::open(paths_[i], image_options()));
        run_batch();
      }
      progress_.advance();
    }
  }

  void run_in_batches() {
    ReadAhead reader(paths_, batch_size_, image_options());
    for (const File& file : files_) {
      if (was_interrupted()) return;
      take_pages(file, reader.next_file());
      progress_.advance();
    }
    run_batch();
  }

  ImageOptions image_options() const { return {job_.config.options.levels}; }

  void take_pages(const File& file, ReadAhead::Opened opened) {
    const int count = opened.reader ? opened.reader->page_count() : 1;
    for (int page = 1; page <= count && !was_interrupted(); ++page) {
      try {
        std::optional<Image> image = page == 1 ? opened.first.get() : opened.reader->next();
        if (!image) return;
        if ((page - 1) % every_ != 0) continue;
        batch_.push_back(
            {file, count > 1 ? std::optional(Page{page, count}) : std::nullopt, *std::move(image)});
      } catch (const std::exception& error) {
        report(error.what());
      }
      if (batch_.size() == batch_size_) run_batch();
    }
  }

  void run_batch() {
    if (!batch_.empty()) process(batch_);
    batch_.clear();
  }

  Origin origin_of(const File& file, std::optional<Page> page) const {
    return {.source = job_.inputs[file.input].source, .page = page};
  }

  void write(const File& file, std::optional<Page> page, Detections& found) {
    constexpr double kFrameRate = 30;
    tracking_.update(file.sequence, found,
                     static_cast<double>(written_[file.sequence]++ * every_) / kFrameRate);
    job_.writer.write(file.input, origin_of(file, page), found);
  }

  void report(std::string_view error) {
    print_message("error: ", error);
    status_ = kFailure;
  }

  void process(std::span<Picture> pictures) {
    std::vector<ImageView> views;
    for (const Picture& picture : pictures) views.push_back(picture.image);
    std::vector<Detections> results;
    try {
      results = job_.detector.detect(views, tracking_.selection());
    } catch (const Error& error) {
      if (error.code() == ErrorCode::kDeviceLost) throw;
      if (pictures.size() == 1)
        return report(
            fmt::format("{}: {}", job_.inputs[pictures[0].file.input].source, error.what()));
      // One image's fault must not cost its neighbours their results.
      for (Picture& picture : pictures) process({&picture, 1});
    }
    for (std::size_t i = 0; i < results.size(); ++i) {
      auto& [file, page, image] = pictures[i];
      write(file, page, results[i]);
      if (!job_.arguments.draw_folder.empty())
        job_.writer.write_picture(file.input, origin_of(file, page), image, results[i]);
    }
  }

  const DetectJob& job_;
  std::size_t batch_size_;
  int every_;
  Tracking tracking_;
  std::vector<File> files_;
  std::vector<fs::path> paths_;  ///< Of those.
  std::vector<Picture> batch_;
  std::map<int, std::int64_t> written_;  ///< By sequence.
  ProgressBar progress_{0};
  ExitStatus status_ = kSuccess;
};

}  // namespace

ExitStatus detect_pictures(const DetectJob& job) { return PictureCommand(job).run(); }

}  // namespace besra::cli
