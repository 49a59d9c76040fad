besra_test(quantize besra_runtime)
