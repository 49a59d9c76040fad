besra_test(hub besra_runtime besra_onnx_schema)
