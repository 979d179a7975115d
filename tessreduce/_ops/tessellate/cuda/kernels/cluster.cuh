// Adds up the sums of the blocks that differ only in blockIdx.y, with no second launch.
//
// Those blocks form one cluster, and send their sums to the shared memory of the first, the leader.
// An mbarrier there counts the bytes. A cluster-wide barrier would add a memory fence.
#pragma once

#include "sum.cuh"
#include "vectors.cuh"

extern __shared__ __align__(16) Sum shared_sums[];

// Points to shared memory with 32 bits, which `compute_now` can hold in one register.
struct SharedPtr {
  unsigned address;

  INLINE explicit SharedPtr(const Sum* place) : address(__cvta_generic_to_shared(place)) {}
  INLINE Sum* after(int bytes = 0) const { return (Sum*)__cvta_shared_to_generic(address + bytes); }
};

#if __CUDA_ARCH__ >= 900

// Waits for a known number of bytes from other blocks. A block has one.
struct Mailbox {
  static INLINE unsigned address() {
    __shared__ unsigned long long mbarrier;
    return __cvta_generic_to_shared(&mbarrier);
  }

  static INLINE void open() {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;"
                 ::"r"(address()) : "memory");
  }

  // Bytes may arrive before this.
  static INLINE void expect(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 ::"r"(address()), "r"(bytes) : "memory");
  }

  // Writes `sum` to the leader's `*place`.
  static INLINE void send(Sum sum, Sum* place) {
    const auto words = reinterpret<Array<unsigned, sizeof(Sum) / 4>>(sum);
    const unsigned target = in_leader(__cvta_generic_to_shared(place));
    UNROLLED for (int i = 0; i < sizeof(Sum) / 4; ++i) {
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];"
                   ::"r"(target + 4 * i), "r"(words[i]), "r"(in_leader(address())) : "memory");
    }
  }

  static INLINE void wait() {
    for (unsigned full = 0; !full;) {
      asm volatile("{ .reg .pred full;"
                   "mbarrier.try_wait.parity.acquire.cluster.shared.b64 full, [%1], 0;"
                   "selp.u32 %0, 1, 0, full; }" : "=r"(full) : "r"(address()) : "memory");
    }
  }

  static INLINE unsigned in_leader(unsigned own) {
    asm("mapa.shared::cluster.u32 %0, %0, 0;" : "+r"(own));
    return own;
  }
};

#endif

struct Cluster {
  Index others;  // It counts the blocks besides the leader, and is 0 without clusters.
  Index inbox;   // Their sums arrive at this index of `shared_sums`.

#if __CUDA_ARCH__ >= 900
  // Every thread calls this while its loads are in flight, which hides the wait. `outputs` is the
  // number of sums that its block will `gather`.
  INLINE void open(int outputs) const {
    if (!others) return;
    const bool receives = threadIdx.x == 0 && blockIdx.y == 0;
    if (receives) Mailbox::open();
    __syncwarp();  // `open` may compile to a warp-wide instruction, which racecheck sees.
    __cluster_barrier_arrive_relaxed();
    __cluster_barrier_wait();
    if (receives) Mailbox::expect(outputs * others * sizeof(Sum));
  }

  // In the leader, adds the other blocks' parts of an output. Returns false in those blocks.
  INLINE bool gather(Sum& sum, int output) const {
    if (!others) return true;
    Sum* const parts = shared_sums + int(inbox + output * (others | 1));  // avoids bank conflicts
    if (blockIdx.y > 0) {
      Mailbox::send(sum, parts + (blockIdx.y - 1));
      return false;
    }
    Mailbox::wait();
    _Pragma("unroll 1") for (int next = 0; next < others;) {
      UNROLLED for (int i = 0; i < 8; ++i, ++next) sum += next < others ? parts[next] : Sum{};
    }
    return true;
  }
#else  // Older GPUs get no clusters.
  INLINE void open(int) const {}
  INLINE bool gather(Sum&, int) const { return true; }
#endif
};
