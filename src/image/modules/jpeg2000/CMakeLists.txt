besra_image_module(jpeg2000 "JPEG 2000" libopenjp2>=2.5)
