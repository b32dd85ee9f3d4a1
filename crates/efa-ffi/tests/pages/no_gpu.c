/* A libcuda.so.1 that finds no GPU. NIXL's wheel links the driver even for host memory. */

#define NO_DEVICE(name) \
	int name(void) \
	{ \
		return 100; /* CUDA_ERROR_NO_DEVICE */ \
	}

NO_DEVICE(cuInit)
NO_DEVICE(cuCtxSetCurrent)
NO_DEVICE(cuDeviceGetPCIBusId)
NO_DEVICE(cuPointerGetAttributes)
