// Masks, keypoints, rotated boxes and the merging of tiles on the GPU against the host's, through
// detect() and through enqueue().
#include "cuda/caller_arrays.hpp"
#include "cuda/decoders.hpp"
#include "detect/move_into.hpp"
#include "plan/tile_merger.hpp"

namespace besra::cuda {
namespace {

class Finishing : public test::Decoders {
 protected:
  static constexpr int kCount = 40;
  static constexpr Size kImage{150, 110};

  /// Boxes of up to `largest` pixels of the input, which is 32 wide and high.
  Level boxes(float largest, int count = kCount, int classes = 2) {
    set_space(Decoding::Space::kInputPixels);
    Level level = list(count, classes);
    const Tensor values = test::random_tensor({count, 4}, count, 0, 32);
    for (int i = 0; i < values.size(); ++i) {
      if (i % 4 >= 2) values.values<float>()[i] *= largest / 32;
    }
    level.boxes = field_of(values);
    return level;
  }

  Level with_prototypes(Level level, int channels, int rows, int columns) {
    decoding().prototypes = {field(rows * columns, channels, -1, 1), rows, columns};
    level.mask_weights = field(level.size(), channels, -1, 1);
    level.mask_channels = channels;
    return level;
  }

  Level with_own_maps(Level level, const RoiMaps& maps, int count = 1) {
    decoding().roi_maps = maps;
    level.mask_channels = count * maps.rows * maps.columns;
    level.mask_weights = field(level.size(), level.mask_channels, 0, 1);
    return level;
  }

  Level with_keypoints(Level level) {
    level.keypoints = field(level.size(), 9, -4, 36, Field::kSigmoid);
    level.keypoint_coding = {3, 3};
    return level;
  }

  /// Black, on the device.
  ImageView picture(Size size) {
    const Tensor& pixels =
        pictures_.emplace_back(test::to_device(Tensor(DType::kU8, {size.height, size.width, 3})));
    return {.width = size.width,
            .height = size.height,
            .planes = {{{pixels.values<std::uint8_t>().data()}}},
            .on_device = true};
  }

  static int64_t mask_bytes(const Detections& detections) {
    int64_t bytes = 0;
    for (const Detection& d : detections) bytes += d.mask ? std::ssize(d.mask->pixels) : 0;
    return bytes;
  }

  /// For a picture that is larger than the input, and one that is smaller. Returns the first one's.
  Detections expect_both_ways(const Selection& selection = {}) {
    std::vector<PlacedImage> images;
    std::vector<Detections> expected;
    for (const Size size : {kImage, Size{13, 20}}) {
      images.push_back(place(source().preprocess, Frame{picture(size)}));
      expected.push_back(decode_on_host(images.back().placement, selection));
    }
    std::vector<Detections> found(2);
    StageTimes times;
    pipeline().detect(images, selection, found, times);
    // Exactly the room that the masks need.
    const test::CallerArrays arrays(parts_of(decoding()), 2, kCount + 1, mask_bytes(expected[0]));
    pipeline().enqueue(images, selection, arrays.get(), stream_.handle());
    for (int i = 0; i < 2; ++i) {
      test::expect_same(found[i], expected[i], 0.01F, 1e-6F);
      test::expect_same(arrays.read(i, images[i].placement.source, stream_), expected[i], 0.01F,
                        1e-6F);
    }
    return expected[0];
  }

  /// Every view finds the same boxes in its own pixels, so that many meet those of other views.
  /// Returns the merged ones.
  Detections expect_merged_as_on_the_host(const Selection& selection, float overlap,
                                          int limit = 0) {
    const ImageView image = picture(kImage);
    const Tiling tiling({3, 2, 140, 100}, {56, 48}, overlap);
    const bool by_class = selection.nms != NmsMode::kAgnostic;
    TiledImage tiled{tiling.grid(), {{&source(), &pipeline()}}, by_class, limit};
    std::vector<Detections> of_views;
    for (const Rect& view : tiling.views()) {
      const PlacedImage& placed =
          tiled.groups[0].views.emplace_back(place(source().preprocess, {image, view}));
      move_into(of_views.emplace_back(decode_on_host(placed.placement, selection)), view.left,
                view.top, kImage);
    }
    const Detections expected = tiling.merge(of_views, by_class, limit);
    for (const Detection& merged : expected) {
      const auto is_it = [&](const Detection& d) {
        return std::tie(d.box.x1, d.box.y1, d.box.x2, d.box.y2) ==
               std::tie(merged.box.x1, merged.box.y1, merged.box.x2, merged.box.y2);
      };
      joined_ += std::ranges::none_of(
          of_views, [&](const Detections& own) { return std::ranges::any_of(own, is_it); });
    }

    TileMerger& merger = *backend().tile_merger();
    StageTimes times;
    Detections found = merger.detect(tiled, selection, {}, times).value();
    found.width = kImage.width;
    test::expect_same(found, expected, 0.01F, 1e-6F);
    const test::CallerArrays arrays(parts_of(decoding()), 1, static_cast<int>(expected.size()) + 1,
                                    mask_bytes(expected));
    merger.enqueue(tiled, selection, arrays.get(), stream_.handle());
    test::expect_same(arrays.read(0, kImage, stream_), expected, 0.01F, 1e-6F);
    return expected;
  }

  void SetUp() override {
    Decoders::SetUp();
    if (!IsSkipped()) stream_ = Stream();
  }

  int joined_ = 0;  ///< The merged boxes so far that no single view gave.
  std::vector<Tensor> pictures_;
  Stream stream_{CUstream{}};
};

TEST_F(Finishing, DrawsMasksFromPrototypes) {
  decoding().add(with_keypoints(with_prototypes(boxes(30), 16, 9, 7)));
  EXPECT_GT(mask_bytes(expect_both_ways()), 10'000);
}

TEST_F(Finishing, DrawsMasksFromPlanesThatAreFinerThanTheImage) {
  decoding().add(with_prototypes(boxes(30), 3, 130, 120));
  decoding().prototypes.field.cell_stride = 1;
  decoding().prototypes.field.channel_stride = 130 * 120;
  EXPECT_GT(mask_bytes(expect_both_ways({.max_detections = 6})), 1000);
}

TEST_F(Finishing, DrawsMasksThatAreNotCutToTheirBoxes) {
  decoding().add(with_prototypes(boxes(4), 1, 3, 3));
  decoding().prototypes.cut_to_box = false;
  EXPECT_GT(mask_bytes(expect_both_ways({.max_detections = 8})), 20'000);
}

TEST_F(Finishing, DropsBoxesWithEmptyMasks) {
  decoding().add(with_prototypes(boxes(12), 2, 3, 3));
  const std::size_t all = expect_both_ways({.max_detections = 30}).size();
  const Selection selection{.max_detections = 30, .drops_empty_masks = true};
  Detections expected = expect_both_ways(selection);
  ASSERT_LT(expected.size(), all);

  // The same for a caller who wants no masks, and has room for all but one.
  expected.items.pop_back();
  expected.truncated = true;
  for (Detection& d : expected.items) d.mask.reset();
  const PlacedImage image = place(source().preprocess, Frame{picture(kImage)});
  const test::CallerArrays arrays({}, 1, static_cast<int>(expected.size()));
  pipeline().enqueue({&image, 1}, selection, arrays.get(), stream_.handle());
  test::expect_same(arrays.read(0, kImage, stream_), expected, 0.01F, 1e-6F);
}

TEST_F(Finishing, MarksTheMasksThatHaveNoRoom) {
  decoding().add(with_prototypes(boxes(20), 11, 8, 8));
  const PlacedImage image = place(source().preprocess, Frame{picture(kImage)});
  Detections expected = decode_on_host(image.placement, {});
  while (expected.items.back().mask->pixels.empty()) expected.items.pop_back();
  const int count = static_cast<int>(expected.size());
  const test::CallerArrays arrays(parts_of(decoding()), 1, count, mask_bytes(expected) - 1);
  pipeline().enqueue({&image, 1}, {}, arrays.get(), stream_.handle());
  const Detections found = arrays.read(0, kImage, stream_);
  expected.items.back().mask->pixels.clear();
  expected.truncated = found.truncated;
  test::expect_same(found, expected, 0.01F, 1e-6F);
}

TEST_F(Finishing, GivesTheHostMasksOfAnySize) {
  decoding().add(with_prototypes(boxes(4, 4), 1, 3, 3));
  decoding().prototypes.cut_to_box = false;
  const PlacedImage image = place(source().preprocess, Frame{picture({1700, 1600})});
  Detections found;
  StageTimes times;
  pipeline().detect({&image, 1}, {.score = 0}, {&found, 1}, times);
  EXPECT_GT(mask_bytes(found), 8 << 20);
  test::expect_same(found, decode_on_host(image.placement, {.score = 0}), 0.01F, 1e-6F);
}

class PastingMasks : public Finishing, public testing::WithParamInterface<RoiMaps::Kind> {};

TEST_P(PastingMasks, GivesTheHostsPixels) {
  decoding().add(with_own_maps(boxes(24), {GetParam(), 28, 21}));
  EXPECT_GT(mask_bytes(expect_both_ways({.max_detections = 12})), 5000);
}

INSTANTIATE_TEST_SUITE_P(Kinds, PastingMasks,
                         testing::Values(RoiMaps::kResizedMask, RoiMaps::kSampledMask,
                                         RoiMaps::kInputMask));

TEST_F(Finishing, FindsThePeaksOfHeatMaps) {
  decoding().add(with_own_maps(boxes(24), {RoiMaps::kHeatMaps, 14, 12, 3, 2.5F}, 3));
  EXPECT_EQ(expect_both_ways()[0].keypoints.size(), 3);
}

TEST_F(Finishing, MapsRotatedBoxesThroughAStretch) {
  Level level = boxes(10);
  level.angles = field(kCount, 1, -1.5F, 1.5F);
  decoding().add(level);
  source().preprocess.resize = ResizeMode::kStretch;
  EXPECT_TRUE(expect_both_ways({.overlap = Overlap::kPolygon})[0].rotated);
}

TEST_F(Finishing, MergesTheBoxesOfTiles) {
  // Where a class has few boxes, fewer pieces lie within a whole box, and so more are joined.
  decoding().add(boxes(14, 40));
  decoding().add(boxes(30, 40, 20));
  for (const float overlap : {0.0F, 0.2F, 0.6F}) {
    SCOPED_TRACE(overlap);
    expect_merged_as_on_the_host({.score = 0.1F}, overlap);
    expect_merged_as_on_the_host({.iou = 0.7F, .nms = NmsMode::kAgnostic}, overlap);
  }
  EXPECT_TRUE(expect_merged_as_on_the_host({}, 0.2F, 17).truncated);
  EXPECT_TRUE(expect_merged_as_on_the_host({.score = 1}, 0.2F).empty());
  EXPECT_GT(joined_, 10);
}

TEST_F(Finishing, JoinsTheMasksAndKeypointsOfTiles) {
  decoding().add(with_keypoints(with_prototypes(boxes(28, 16), 4, 6, 6)));
  expect_merged_as_on_the_host({}, 0.3F);
  expect_merged_as_on_the_host({.drops_empty_masks = true}, 0.1F, 20);
  EXPECT_GT(joined_, 2);
}

TEST_F(Finishing, JoinsTheRotatedBoxesOfTiles) {
  Level level = boxes(24, 20);
  level.angles = field(20, 1, -0.4F, 0.4F);
  decoding().add(level);
  expect_merged_as_on_the_host({.overlap = Overlap::kPolygon}, 0.3F);
  EXPECT_GT(joined_, 0);
}

}  // namespace
}  // namespace besra::cuda
