besra_image_module(jxl "JPEG XL" libjxl>=0.7)
