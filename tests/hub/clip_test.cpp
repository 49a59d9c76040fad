// The stored YOLO-World checks this encoder's embeddings against Transformers'.

#include "formats/transformers/clip.hpp"

#include "core/text.hpp"
#include "lower/lower.hpp"
#include "support/stored_export.hpp"
#include "support/tensors.hpp"

namespace besra::test {
namespace {

class ClipText : public testing::Test {
 protected:
  /// The embedding of one text, of which the first `length` tokens are no padding.
  Tensor embed(const std::vector<int64_t>& ids, int length) const {
    std::vector<int64_t> mask(ids.size());
    std::fill_n(mask.begin(), length, 1);
    const Shape shape{1, std::ssize(ids)};
    const std::vector inputs{make_tensor(shape, ids), make_tensor(shape, mask)};
    return interpret(read_clip_text_encoder(folder_), inputs)[0];
  }

  void write_config(const std::string& text) const {
    write_file(folder_ / "config.json", bytes_of(text));
  }

  std::string config_with(const std::string& from, const std::string& to) const {
    return std::string(config_).replace(config_.find(from), from.size(), to);
  }

  PromptedExport stored_{"yolo-world-fixed"};
  fs::path folder_ = stored_.folder() / "text";
  std::string config_ = read_text(folder_ / "config.json");
  std::vector<int64_t> text_{120, 50, 90, 121};
};

TEST_F(ClipText, LooksPastAnyPadding) {
  const Tensor plain = embed(text_, 4);
  EXPECT_TRUE(all_close(embed({120, 50, 90, 121, 121, 121}, 4), plain));
  EXPECT_TRUE(all_close(embed({120, 50, 90, 121, 0, 0}, 6), plain));
  EXPECT_FALSE(all_close(embed({120, 50, 91, 121}, 4), plain, 1e-3));
}

TEST_F(ClipText, IsReadFromAWholeModelWithAnEarlyConfig) {
  const Tensor plain = embed(text_, 4);
  const std::string early = config_with(R"("eos_token_id": 121)", R"("eos_token_id": 2)");
  write_config(R"({"model_type": "clip", "text_config": )" + early + "}");
  EXPECT_TRUE(all_close(embed(text_, 4), plain));
}

TEST_F(ClipText, RefusesAnotherModel) {
  write_config(config_with("clip_text_model", "siglip"));
  EXPECT_THAT([&] { embed(text_, 4); }, fails_with("config.json: is a 'siglip' model"));
}

}  // namespace
}  // namespace besra::test
