besra_image_module(pnm PNM netpbm)
