besra_test(track besra_track)
