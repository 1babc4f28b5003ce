// Counts what one warp's access would cost the memory system.
#pragma once
#include <algorithm>

#include "state.h"

constexpr u64 kSectorBytes = 32, kBankBytes = 4, kBanks = 32;

// Accesses are aligned and of at most 16 bytes, so none straddles two sectors.
class Request {
 public:
  explicit Request(u64 bytes_per_lane) : bytes_per_lane_(bytes_per_lane) {}

  void add(u64 address) { addresses_[count_++] = address; }

  // In global memory, a transaction is a sector.
  void count_sectors(Traffic& traffic) {
    keep_distinct();
    u64 sectors = 0;
    for_each_unit(kSectorBytes, [&](u64) { ++sectors; });
    record(traffic, sectors, kSectorBytes);
  }

  // In shared memory it is a pass, in which each bank serves one word.
  void count_passes(Traffic& traffic) { record(traffic, passes(), kBanks * kBankBytes); }

  // Cached global memory lies in the same banks.
  u64 passes() {
    keep_distinct();
    u64 words_in_bank[kBanks] = {};
    for_each_unit(kBankBytes, [&](u64 word) { ++words_in_bank[word % kBanks]; });
    return *std::max_element(words_in_bank, words_in_bank + kBanks);
  }

 private:
  void keep_distinct() {
    u64* end = addresses_ + count_;
    if (!std::is_sorted(addresses_, end)) std::sort(addresses_, end);
    count_ = std::unique(addresses_, end) - addresses_;
  }

  // Visits, once, the number of each unit in which an access starts.
  template <class Visit> void for_each_unit(u64 unit_bytes, Visit visit) const {
    for (int k = 0; k < count_; ++k) {
      const u64 unit = addresses_[k] / unit_bytes;
      if (k == 0 || unit != addresses_[k - 1] / unit_bytes) visit(unit);
    }
  }

  void record(Traffic& traffic, u64 transactions, u64 bytes_per_transaction) const {
    const u64 bytes = count_ * bytes_per_lane_;
    traffic.requests += 1;
    traffic.bytes += bytes;
    traffic.transactions += transactions;
    traffic.fewest_transactions += (bytes + bytes_per_transaction - 1) / bytes_per_transaction;
  }

  u64 bytes_per_lane_, addresses_[kWarpSize];
  int count_ = 0;
};
