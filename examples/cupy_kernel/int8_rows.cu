// bfloat16 to int8, with one scale for each row. A block of threads takes a row of any length.

constexpr int kThreads = 128, kWarp = 32;

// A bfloat16 is the upper half of a float.
__device__ float widen(unsigned short bits) { return __uint_as_float(unsigned(bits) << 16); }

// Every thread of the block gets the largest of their values.
__device__ float block_max(float value) {
  __shared__ float of_warps[kThreads / kWarp];
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = fmaxf(value, __shfl_xor_sync(0xffffffff, value, distance));
  }
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  for (int warp = 0; warp < kThreads / kWarp; ++warp) value = fmaxf(value, of_warps[warp]);
  return value;
}

extern "C" __global__ void int8_rows(const unsigned short* x, signed char* codes, float* scales,
                                     long long columns) {
  const long long start = blockIdx.x * columns;

  float peak = 0;
  for (long long n = threadIdx.x; n < columns; n += kThreads) {
    peak = fmaxf(peak, fabsf(widen(x[start + n])));
  }
  // Without a floor, a row of zeros would give 0 / 0.
  const float scale = fmaxf(block_max(peak) / 127, 1e-30f);
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;

  for (long long n = threadIdx.x; n < columns; n += kThreads) {
    codes[start + n] = __float2int_rn(widen(x[start + n]) / scale);
  }
}
