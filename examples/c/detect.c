/* cc detect.c $(pkg-config --cflags --libs besra) -o detect_c && ./detect_c MODEL PHOTO */
#include <besra/besra.h>
#include <stdio.h>

int main(int count, char** words) {
  if (count != 3) {
    fprintf(stderr, "usage: %s MODEL PHOTO\n", words[0]);
    return 2;
  }
  besra_model* model = NULL;
  besra_detector* detector = NULL;
  besra_options* options = NULL;
  besra_image* image = NULL;
  besra_detections* found = NULL;

  /* BESRA_OK is 0, so the first failure ends the chain. */
  const int failed = besra_model_from_path(words[1], &model) ||
                     besra_detector_create(model, NULL, &detector) ||
                     besra_options_create(&options) || besra_options_set(options, "score", "0.3") ||
                     besra_image_read(words[2], &image) ||
                     besra_detector_detect(detector, besra_image_frame(image), 1, options, &found);
  if (failed) fprintf(stderr, "%s\n", besra_last_error());
  for (size_t i = 0; !failed && i < found->count; ++i) {
    const besra_detection* d = found->items[i];
    printf("%s %.4f %.2f %.2f %.2f %.2f\n", d->label, d->score, d->box[0], d->box[1], d->box[2],
           d->box[3]);
  }

  besra_detections_destroy(found);
  besra_image_destroy(image);
  besra_options_destroy(options);
  besra_detector_destroy(detector);
  besra_model_destroy(model);
  return failed;
}
