#include "support/crowd_detector.hpp"

#include "core/error.hpp"

namespace besra::test {

fs::path write_crowd_detector(const TempFolder& folder, std::string_view net_keys,
                              std::string_view head_keys, int channels) {
  constexpr int kFilters = 16;
  const std::array<std::int32_t, 5> header{0, 2, 5, 0, 0};
  std::string weights(reinterpret_cast<const char*>(header.data()), sizeof header);
  std::string cfg = fmt::format("[net]\nbatch=1\nwidth=64\nheight=48\nchannels={}\n{}\n[empty]\n",
                                channels, net_keys);
  std::mt19937 random(3);
  for (const int side : {8, 16}) {
    cfg += fmt::format(
        "[route]\nlayers=0\n[conv]\nfilters={0}\nsize={1}\nstride={1}\nactivation=linear\n"
        "[yolo]\nanchors=24,20,18,30\nnum=2\nclasses=3\n{2}\n",
        kFilters, side, head_keys);
    for (int i = 0; i < kFilters * (1 + channels * side * side); ++i) {
      const float weight =
          (static_cast<float>(random() % 2001) / 1000 - 1) / static_cast<float>(side);
      weights.append(reinterpret_cast<const char*>(&weight), sizeof weight);
    }
  }
  folder.write("crowd.weights", weights);
  return folder.write("crowd.cfg", cfg);
}

}  // namespace besra::test
