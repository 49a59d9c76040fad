#pragma once

#include "eval/data_set.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {

/// Data sets whose pictures are empty files, since reading the labels opens none.
class DataSets : public testing::Test {
 protected:
  DataSet read(const fs::path& annotations, const fs::path& images = {}) const {
    return read_data_set(folder_ / annotations, images.empty() ? images : folder_ / images,
                         context_);
  }

  /// "image: category category" for each image.
  std::vector<std::string> summary(const fs::path& annotations, const fs::path& images = {}) const {
    const DataSet data = read(annotations, images);
    std::vector<std::string> lines;
    for (const Sample& sample : data.samples) {
      lines.push_back(fs::relative(sample.image, folder_.path()).string() + ':');
      for (const Object& object : sample.objects)
        lines.back() += ' ' + data.categories[object.category].name;
    }
    return lines;
  }

  auto reading(const fs::path& annotations, const fs::path& images = {}) const {
    return [=, this] { read(annotations, images); };
  }

  void touch(std::initializer_list<const char*> names) const {
    for (const char* name : names) folder_.write(name, "");
  }

  /// Writes one box of this class.
  void label(const fs::path& name, int id) const {
    folder_.write(name, fmt::format("{} .5 .5 .2 .2\n", id));
  }

  TempFolder folder_;
  LabelContext context_{{"cat", "dog"}};
};

}  // namespace besra::test
