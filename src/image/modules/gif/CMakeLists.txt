besra_image_module(gif GIF libgif>=5.2)
