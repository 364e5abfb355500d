/* The one function of Windows' bcryptprimitives.dll that the tests' dependencies need, by its older name. */

unsigned char SystemFunction036(void *data, unsigned long size); /* RtlGenRandom */

__declspec(dllexport) int ProcessPrng(void *data, unsigned long long size) { return SystemFunction036(data, size); }
