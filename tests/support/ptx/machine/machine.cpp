// The two functions that Python calls. Start reading at state.h, then control.h.
#include "bits.h"
#include "control.h"
#include "conversions.h"
#include "floats.h"
#include "integers.h"
#include "memory.h"
#include "shuffle.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

static Opcodes all_opcodes() {
  Opcodes table;
  define_integers(table);
  define_bits(table);
  define_floats(table);
  define_conversions(table);
  define_shuffles(table);
  define_memory(table);
  return table;
}

// Null for an unknown one.
EXPORT const Opcode* find_opcode(const char* name) {
  static const Opcodes table = all_opcodes();
  const auto found = table.find(name);
  return found == table.end() ? nullptr : &found->second;
}

// Returns what went wrong, or null.
EXPORT const char* run(const Launch* launch, Counts* counts) {
  static thread_local string message;
  Grid grid(*launch, *counts);
  std::vector<Grid::Waiting> waiting;
  u64 block = 0;
  try {
    for (; block < launch->blocks; ++block) {
      if (launch->only_the_ends && block > 0) block = launch->blocks - 1;
      if (auto one = grid.run_block(block)) waiting.push_back(std::move(*one));
    }
    for (const Grid::Waiting& one : waiting) block = one.index, grid.go_on(one);
  } catch (const Fault& fault) {
    message = fault.what + ", in block " + std::to_string(block) + " at PTX line " +
              std::to_string(fault.line);
    return message.c_str();
  }
  return nullptr;
}
