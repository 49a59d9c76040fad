if(TARGET besra_cuda)
  besra_test(cuda_conv besra_cuda besra_reference)
endif()
