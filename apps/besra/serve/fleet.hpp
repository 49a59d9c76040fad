#pragma once

#include <atomic>
#include <deque>
#include <map>

#include "../arguments.hpp"
#include "besra/manager.hpp"
#include "turnstile.hpp"

namespace besra::serve {

/// The served models, each with a copy on every device. A call goes to the least busy copy.
class Fleet {
 public:
  /// Loads them all, or throws.
  explicit Fleet(const cli::Arguments& arguments);

  /// Null if there is no such model.
  const ModelInfo* find(const std::string& name) const;
  /// Each model's name, and whether a copy of it is left: a lost device takes its own along.
  std::map<std::string, bool> readiness() const;

  /// Waits until the model is about to have time for a request, which may then unpack its body.
  std::unique_lock<Turnstile> take_turn(const std::string& name);
  Detections detect(const std::string& name, const ImageView& image, const DetectOptions& options);
  std::vector<Tensor> run(const std::string& name, std::vector<Input> inputs);

 private:
  struct Copy {
    std::string name;  ///< In the manager.
    std::atomic<int> calls = 0;
  };
  struct Model {
    ModelInfo info;
    std::deque<Copy> copies;
    std::optional<Turnstile> unpacked;
  };

  void load(const std::string& name, const std::filesystem::path& path,
            const cli::Arguments& arguments);
  void find_output_ranks(const std::string& name);
  template <class Call>
  auto on_a_copy(const std::string& name, const Call& call);

  Manager manager_;
  std::map<std::string, Model> models_;
};

}  // namespace besra::serve
