#include "besra/besra.h"
#include "besra/besra.hpp"
#include "frameworks/protobuf.hpp"
#include "support/files.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

/// An ONNX file of y = x + w, for two floats, with `w` in data/w.bin.
std::string adding_model() {
  const std::string pair = field(2, field(1, number(1, 1) + field(2, field(1, number(1, 2)))));
  const std::string node = field(1, "x") + field(1, "w") + field(2, "y") + field(4, "Add");
  const std::string weight = number(1, 2) + number(2, 1) + field(8, "w") +
                             field(13, field(1, "location") + field(2, "data/w.bin")) +
                             number(14, 1);
  const std::string graph = field(1, node) + field(5, weight) + field(11, field(1, "x") + pair) +
                            field(12, field(1, "y") + pair);
  return number(1, 8) + field(7, graph) + field(8, number(2, 17));
}

class ModelInMemory : public testing::Test {
 protected:
  ModelInMemory() { folder_.write("data/w.bin", raw(make_vector<float>({1, 2}))); }

  TempFolder folder_;
  const std::string onnx_ = adding_model();
};

TEST_F(ModelInMemory, FindsExternalDataInTheFolderGiven) {
  const Session session(ModelSource::from_memory(bytes_of(onnx_), {}, folder_.path()));
  EXPECT_THAT(to_vector<float>(session.run(std::array{make_vector<float>({10, 10})})[0]),
              testing::ElementsAre(11, 12));
  EXPECT_THAT([&] { Session(ModelSource::from_memory(bytes_of(onnx_))); },
              fails_with("needs the folder"));
}

TEST_F(ModelInMemory, TakesTheFolderInC) {
  const auto error_with = [&](const char* folder) {
    besra_model* model = nullptr;
    besra_session* session = nullptr;
    EXPECT_EQ(besra_model_from_memory(onnx_.data(), onnx_.size(), nullptr, 0, folder, &model),
              BESRA_OK);
    const besra_status status = besra_session_create(model, nullptr, &session);
    besra_session_destroy(session);
    besra_model_destroy(model);
    return std::string(status == BESRA_OK ? "" : besra_last_error());
  };
  EXPECT_EQ(error_with(folder_.path().c_str()), "");
  EXPECT_THAT(error_with(nullptr), testing::HasSubstr("needs the folder"));
}

}  // namespace
}  // namespace besra::test
