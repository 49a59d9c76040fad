#pragma once

#include "besra/detector.hpp"
#include "besra/session.hpp"
#include "core/tensor.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {

inline Tensor floats(Shape shape, const std::vector<float>& values) {
  return make_tensor(std::move(shape), values);
}

inline std::vector<Tensor> run(const ModelSource& model, const std::vector<Tensor>& inputs) {
  return Session(model).run(inputs);
}

inline ModelSource in_memory(std::string_view model, std::string_view weights = {}) {
  return ModelSource::from_memory(bytes_of(model), bytes_of(weights));
}

inline std::string replaced(std::string text, std::string_view part, std::string_view by) {
  return text.replace(text.find(part), part.size(), by);
}

/// Cuts `file` short and changes its bytes, one place at a time. `open` may only throw an Error.
inline void damage(const std::string& file, const std::function<void(const std::string&)>& open) {
  int refused = 0;
  for (std::size_t at = 1; at < file.size(); at += 1 + file.size() / 150) {
    std::string changed = file;
    changed[at] = static_cast<char>(changed[at] ^ (1 << at % 7));
    for (const std::string& damaged : {file.substr(0, at), changed}) {
      try {
        open(damaged);
      } catch (const Error& error) {
        EXPECT_NE(error.code(), ErrorCode::kInternal) << error.what();
        ++refused;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace besra::test
