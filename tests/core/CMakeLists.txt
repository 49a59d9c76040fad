besra_test(core)
