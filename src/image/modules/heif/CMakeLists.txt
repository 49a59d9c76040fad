besra_image_module(heif "HEIC and AVIF" libheif>=1.15 libavif>=0.11)
