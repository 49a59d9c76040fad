#include "support/cell_detector.hpp"

namespace besra::test {

fs::path write_cell_detector(const TempFolder& folder, const fs::path& stem) {
  const struct {
    std::int32_t header[5] = {0, 2, 5, 0, 0};
    // The outputs are x, y, width, height, objectness, red and green; the inputs are R, G and B.
    float bias[7] = {0, 0, 0, 0, -4, -10, -10};
    float kernel[7][3] = {{}, {}, {}, {}, {8, 8, 0}, {30, 0, 0}, {0, 30, 0}};
  } weights;
  folder.write(stem.string() + ".weights",
               {reinterpret_cast<const char*>(&weights), sizeof weights});
  folder.write(stem.string() + ".names", "red\ngreen\n");
  return folder.write(stem.string() + ".cfg",
                      "[net]\nwidth=96\nheight=64\nchannels=3\n"
                      "[maxpool]\nsize=32\nstride=32\npadding=0\n"
                      "[convolutional]\nfilters=7\nsize=1\nactivation=linear\n"
                      "[yolo]\nanchors=32,32\nnum=1\nclasses=2\n");
}

}  // namespace besra::test
