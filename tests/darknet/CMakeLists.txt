besra_test(darknet besra_runtime)
