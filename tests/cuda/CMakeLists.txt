if(TARGET besra_cuda)
  besra_test(cuda besra_cuda besra_runtime besra_manager besra_video)
  add_dependencies(cuda_test besra_cuda_module)
endif()
