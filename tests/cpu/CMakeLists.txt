besra_test(cpu besra_cpu besra_passes besra_reference)
