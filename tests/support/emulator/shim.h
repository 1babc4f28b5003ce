// Goes before an unmodified kernel source, so that a host compiler takes its CUDA branches.
#define __CUDACC__ 1
#define __CUDA_ARCH__ 900
#define __global__ __attribute__((visibility("default")))
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one after another, so one copy serves them all.
#define __shared__ static
#define __builtin_assume(fact)
#define memcpy __builtin_memcpy

struct alignas(8) uint2 {
  unsigned x, y;
};
struct alignas(16) uint4 {
  unsigned x, y, z, w;
};
struct Index {
  unsigned x;
};

#pragma GCC visibility push(default)
extern "C" {
Index emulator_thread();
Index emulator_block();
Index emulator_grid();
void emulator_barrier(const char* file, int line);
unsigned emulator_shuffle(unsigned mask, unsigned value, int source_lane);
void emulator_warp_barrier();
void emulator_arrive_in_grid(bool waits);
void* emulator_dynamic_shared();
unsigned long long emulator_atomic_add(void* target, unsigned long long value, int size);
}
#pragma GCC visibility pop

#define threadIdx emulator_thread()
#define blockIdx emulator_block()
#define gridDim emulator_grid()
#define __syncthreads() emulator_barrier(__FILE__, __LINE__)
#define __syncwarp() emulator_warp_barrier()

inline unsigned __shfl_xor_sync(unsigned mask, unsigned value, int distance) {
  return emulator_shuffle(mask, value, (threadIdx.x % 32) ^ distance);
}

inline unsigned __shfl_up_sync(unsigned mask, unsigned value, unsigned distance) {
  const unsigned lane = threadIdx.x % 32;
  return emulator_shuffle(mask, value, lane < distance ? lane : lane - distance);
}

inline int __shfl_sync(unsigned mask, int value, int lane) {
  return emulator_shuffle(mask, value, lane);
}

// The kernels' own are in PTX.
inline void arrive_in_grid(bool waits) { emulator_arrive_in_grid(waits); }
inline void* dynamic_shared() { return emulator_dynamic_shared(); }

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  unsigned result = 0;
  for (int n = 0; n < 4; ++n) {
    result |= unsigned((1ULL * high << 32 | low) >> 8 * (selectors >> 4 * n & 7) & 255) << 8 * n;
  }
  return result;
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned shift) {
  return (1ULL * high << 32 | low) << shift % 32 >> 32;
}

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (1ULL * high << 32 | low) >> shift % 32;
}

inline unsigned __dp4a(unsigned a, unsigned b, unsigned sum) {
  for (int n = 0; n < 32; n += 8) sum += (a >> n & 255) * (b >> n & 255);
  return sum;
}

template <class T> T __ldg(const T* source) { return *source; }
template <class T> T __ldcs(const T* source) { return *source; }
template <class T> void __stcs(T* target, T value) { *target = value; }
template <class T> void __stwb(T* target, T value) { *target = value; }

template <class T> T atomicAdd(T* target, T value) {
  return T(emulator_atomic_add(target, value, sizeof value));
}

inline float __fdiv_rn(float a, float b) { return a / b; }
inline double __ddiv_rn(double a, double b) { return a / b; }

inline int __mulhi(int a, int b) { return int(1LL * a * b >> 32); }
inline unsigned __umulhi(unsigned a, unsigned b) { return 1ULL * a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return static_cast<unsigned __int128>(a) * b >> 64;
}

inline int __float2int_rz(float v) {
  if (v != v) return 0;
  return v >= 0x1p31f ? 0x7fffffff : v <= -0x1p31f ? -0x7fffffff - 1 : int(v);
}

inline int __float2int_rn(float v) { return __float2int_rz(__builtin_rintf(v)); }

// CUDA's min and max return the other operand of a NaN.
template <class T> T min(T a, T b) { return a != a || b < a ? b : a; }
template <class T> T max(T a, T b) { return a != a || b > a ? b : a; }

extern "C" {
float fabsf(float), truncf(float), floorf(float), rintf(float), copysignf(float, float);
double fabs(double), trunc(double), floor(double), rint(double), copysign(double, double);
float fmaf(float, float, float);
}

// What the runtime needs to know about a kernel with one parameter.
struct Export {
  void (*call)(const void* argument);
  unsigned long argument_size;
  char *image_begin, *shared_begin, *image_end;
};

extern "C" __attribute__((visibility("hidden"))) char __ehdr_start[], __bss_start[], _end[];

template <class Parameter> Parameter parameter_of(void (*)(Parameter));

#define EMULATOR_EXPORT(kernel)                                                              \
  extern "C" __attribute__((visibility("default"), no_sanitize("thread", "undefined"))) void \
  describe_kernel(Export* out) {                                                             \
    using Parameter = decltype(parameter_of(kernel));                                        \
    out->call = [](const void* bytes) { kernel(*static_cast<const Parameter*>(bytes)); };    \
    out->argument_size = sizeof(Parameter);                                                  \
    out->image_begin = __ehdr_start, out->shared_begin = __bss_start, out->image_end = _end; \
  }
