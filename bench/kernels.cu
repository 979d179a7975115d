using Index = unsigned long long;

// Separates one timed call from the next on the profiler's timeline.
extern "C" __global__ void bench_marker() {}

// Reads `count` 16-byte vectors, with LOADS of them in flight for each thread.
template <int LOADS>
__device__ void stream_read(const uint4* __restrict__ data, Index count, unsigned* sink) {
  const Index chunk = Index(blockDim.x) * LOADS;
  unsigned digest = 0;
  for (Index first = blockIdx.x * chunk + threadIdx.x; first < count; first += gridDim.x * chunk) {
    uint4 loaded[LOADS];
#pragma unroll
    for (int k = 0; k < LOADS; ++k) {
      const Index i = first + k * blockDim.x;
      loaded[k] = i < count ? __ldg(data + i) : uint4{};
    }
#pragma unroll
    for (int k = 0; k < LOADS; ++k) digest ^= loaded[k].x ^ loaded[k].y ^ loaded[k].z ^ loaded[k].w;
  }
  // Almost never true, but the compiler must keep the loads.
  if (digest == 0x9e3779b9u) *sink = digest;
}

// The launch bounds leave the compiler enough registers to issue all loads before it uses one.
#define STREAM_READ(LOADS)                                                  \
  extern "C" __global__ void __launch_bounds__(512, 2)                      \
      stream_read_##LOADS(const uint4* data, Index count, unsigned* sink) { \
    stream_read<LOADS>(data, count, sink);                                  \
  }
STREAM_READ(1)
STREAM_READ(2)
STREAM_READ(4)
STREAM_READ(8)

// The gradient of a 4-D tessellation from extents s to extents d, by one atomic add per element.
extern "C" __global__ void atomic_backward(const float* grad, float* out,
                                           unsigned d0, unsigned d1, unsigned d2, unsigned d3,
                                           unsigned s0, unsigned s1, unsigned s2, unsigned s3) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i >= d0 * d1 * d2 * d3) return;
  const unsigned i3 = i % d3, i2 = i / d3 % d2, i1 = i / d3 / d2 % d1, i0 = i / d3 / d2 / d1;
  atomicAdd(out + ((i0 % s0 * s1 + i1 % s1) * s2 + i2 % s2) * s3 + i3 % s3, grad[i]);
}
