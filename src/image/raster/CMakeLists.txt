# What decoders need, in the library and in its modules alike.
besra_library(raster PUBLIC besra_core)
