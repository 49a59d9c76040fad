// detect_cpp MODEL PHOTO
#include <besra/besra.hpp>
#include <cstdio>

int main(int count, char** words) {
  if (count != 3) {
    std::fprintf(stderr, "usage: %s MODEL PHOTO\n", words[0]);
    return 2;
  }
  try {
    const besra::Detector detector(words[1]);
    for (const besra::Detection& d :
         detector.detect(besra::read_image(words[2]), {.score = 0.3F})) {
      std::printf("%s %.4f %.2f %.2f %.2f %.2f\n", d.label.c_str(), d.score, d.box.x1, d.box.y1,
                  d.box.x2, d.box.y2);
    }
  } catch (const besra::Error& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
