besra_image_module(fonts "the system's fonts" pangoft2)
if(TARGET besra_fonts)
  # Pango's flags have -pthread, which the shared header was not compiled with.
  set_target_properties(besra_fonts PROPERTIES DISABLE_PRECOMPILE_HEADERS ON)
endif()
