besra_test(lower besra_runtime)
