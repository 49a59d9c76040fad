besra_test(passes besra_passes besra_reference)
