// The benchmark's yardstick. On small arrays it is quicker than the driver's own copy.
extern "C" __global__ void __launch_bounds__(256)
    copy(const uint4* source, uint4* target, long long count) {
  const long long index = blockIdx.x * 256LL + threadIdx.x;
  if (index < count) target[index] = source[index];
}
