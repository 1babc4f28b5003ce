// Loads, stores and atomics, with their checks of bounds, alignment and races.
#pragma once
#include <algorithm>

#include "opcodes.h"
#include "traffic.h"

enum class Space { kGlobal, kShared, kParameter };
enum class Access { kLoad, kStore, kAtomicAdd };

inline bool contains(Span<AddressRange> ranges, u64 address, u64 size) {
  const auto starts_after = [](u64 at, const AddressRange& range) { return at < range.begin; };
  const AddressRange* next = std::upper_bound(ranges.begin(), ranges.end(), address, starts_after);
  return next != ranges.begin() && address < next[-1].end && size <= next[-1].end - address;
}

// Where the bytes are on the host, or null if they are out of bounds.
template <Space kSpace> u8* locate(ThreadBlock& block, u64 address, u64 size) {
  const Launch& launch = block.launch;
  if constexpr (kSpace == Space::kGlobal) {
    return contains(launch.allocations, address, size) ? reinterpret_cast<u8*>(address) : nullptr;
  } else if constexpr (kSpace == Space::kShared) {
    return contains(launch.shared_variables, address, size) ? &block.shared_memory[address]
                                                            : nullptr;
  } else {
    const AddressRange whole{0, launch.argument.size};
    return contains({&whole, 1}, address, size) ? const_cast<u8*>(&launch.argument[address])
                                                : nullptr;
  }
}

// Notes a use. False if it races: two threads use a byte between barriers, and one of them writes.
inline bool note_use(SharedByteUse& uses, const Warp& warp, int lane, Access access) {
  // Atomics count as one thread, since they do not race with each other.
  constexpr int kSeveral = SharedByteUse::kSeveral, kAtomics = -2;
  SharedByteUse::Use use{warp.block->now, warp.first_thread + lane, warp.first_thread};
  if (access == Access::kAtomicAdd) use.thread = use.warp = kAtomics;
  const auto is_unordered = [&](const SharedByteUse::Use& earlier) {
    const u64 of_warp = earlier.warp == warp.first_thread ? warp.last_barrier : 0;
    return earlier.time >= std::max(warp.block->last_barrier, of_warp) &&
           earlier.thread != use.thread;
  };
  const bool written_by_another = is_unordered(uses.write),
             read_by_another = is_unordered(uses.read);
  if (access == Access::kLoad) {
    if (read_by_another)
      use = {use.time, kSeveral, uses.read.warp == use.warp ? use.warp : kSeveral};
    uses.read = use;
    return !written_by_another;
  }
  uses.write = use;
  return !written_by_another && !read_by_another;
}

// Operands: the address, then the values. An atomic's values are its result and its addend.
template <class T, int kValues, Space kSpace, Access kAccess>
void access_memory(Warp& warp, const Instruction& instruction, Lanes lanes) {
  constexpr u64 kSize = kValues * sizeof(T);
  ThreadBlock& block = *warp.block;
  Request request(kSize);
  for_each_lane(lanes, [&](int lane) {
    u64 address = warp.operand(instruction, 0).lane[lane] + instruction.address_offset;
    if (kSpace == Space::kShared) address = u32(address);
    if (address % kSize) throw Fault{"misaligned access", instruction.line};
    T* values = reinterpret_cast<T*>(locate<kSpace>(block, address, kSize));
    if (!values) {
      const string verb = kAccess == Access::kLoad ? "read" : "write";
      throw Fault{verb + " out of bounds", instruction.line};
    }
    for (u64 byte = address; kSpace == Space::kShared && byte < address + kSize; ++byte) {
      if (!note_use(block.shared_uses[byte], warp, lane, kAccess)) {
        throw Fault{"race in shared memory", instruction.line};
      }
    }
    request.add(address);
    for (int k = 0; k < kValues; ++k) {
      u64& value = warp.operand(instruction, 1 + k).lane[lane];
      if constexpr (kAccess == Access::kLoad) value = u64(values[k]);
      else if constexpr (kAccess == Access::kStore) values[k] = T(value);
      else value = std::exchange(*values, T(*values + warp.operand(instruction, 2).lane[lane]));
    }
  });

  Counts& counts = block.counts;
  if constexpr (kSpace != Space::kParameter) counts.wavefronts += request.passes();
  if constexpr (kSpace == Space::kShared) request.count_passes(counts.shared);
  if constexpr (kSpace == Space::kGlobal) {
    if constexpr (kAccess == Access::kAtomicAdd) counts.global_atomics += std::popcount(lanes);
    else request.count_sectors(kAccess == Access::kLoad ? counts.loads : counts.stores);
  }
}

// For one value, and for each vector of them that fits 16 bytes.
template <class T, int kValues = 1> void define_accesses(Opcodes& table, const string& scalar) {
  const string type = kValues > 1 ? ".v" + std::to_string(kValues) + scalar : scalar;
  const auto add = [&](const string& name, Handler handler) {
    table[name + type] = {handler, 1 + kValues};
  };
  for (const string cache_hint : {"", ".cs", ".nc"}) {
    add("ld.global" + cache_hint, access_memory<T, kValues, Space::kGlobal, Access::kLoad>);
  }
  for (const string cache_hint : {"", ".cs", ".wb"}) {
    add("st.global" + cache_hint, access_memory<T, kValues, Space::kGlobal, Access::kStore>);
  }
  add("ld.shared", access_memory<T, kValues, Space::kShared, Access::kLoad>);
  add("st.shared", access_memory<T, kValues, Space::kShared, Access::kStore>);
  add("ld.param", access_memory<T, kValues, Space::kParameter, Access::kLoad>);
  if constexpr (kValues < 4 && kValues * sizeof(T) < 16) {
    define_accesses<T, 2 * kValues>(table, scalar);
  }
}

template <class Unsigned> void define_accesses_of_width(Opcodes& table) {
  using Signed = std::make_signed_t<Unsigned>;
  define_accesses<Unsigned>(table, suffix<Unsigned>());
  define_accesses<Unsigned>(table, untyped_suffix<Unsigned>());
  define_accesses<Signed>(table, suffix<Signed>());
}

inline void define_memory(Opcodes& table) {
  define_accesses_of_width<u8>(table);
  define_accesses_of_width<u16>(table);
  define_accesses_of_width<u32>(table);
  define_accesses_of_width<u64>(table);
  define_accesses<u32>(table, ".f32");
  define_accesses<u64>(table, ".f64");
  table["atom.global.add.u64"] = {access_memory<u64, 1, Space::kGlobal, Access::kAtomicAdd>, 3};
  table["atom.shared.add.u32"] = {access_memory<u32, 1, Space::kShared, Access::kAtomicAdd>, 3};
  table["atom.add.release.gpu.global.u32"] = {
      access_memory<u32, 1, Space::kGlobal, Access::kAtomicAdd>, 3};
  table["ld.acquire.gpu.global.u32"] = table.at("ld.global.u32");
  // A global address is the host's own.
  define<u64>(table, "cvta.to.global.u64", [](u64 address) { return address; });
  table["cvta.global.u64"] = table.at("cvta.to.global.u64");
}
