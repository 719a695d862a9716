// What the parts of the stand-in library share.
//
// It stands in for a driver and its compiler, and runs the kernels on the host, so that their logic is tested without a
// GPU. With cuda.cpp it is libcuda and NVRTC, and with hip.cpp and EMULATED_GFX it is HIP's runtime and hipRTC. Timing,
// and the ordering of asynchronous copies and GEMMs, are not modelled.
#pragma once
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string>

#include "machine.h"

#ifdef EMULATED_GFX
#define EITHER(nvidia, amd) amd
#else
#define EITHER(nvidia, amd) nvidia
#endif

namespace emulator {

constexpr int SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, COMPILATION_FAILED = 6;
constexpr unsigned MAX_THREADS = 1024;
// Few multiprocessors make small problems loop over their tiles.
constexpr int MULTIPROCESSORS = 4;

struct Kernel {
  void (*entry)(const void* parameters);
  std::string name;
  unsigned parameter_bytes;
};

uint8_t* allocate(size_t bytes);
void release(uint8_t* address);
void launch(const Kernel* function, unsigned blocks, unsigned threads, unsigned shared_bytes, const void* parameters);

inline std::filesystem::path temporary_directory() {
  std::string pattern = std::filesystem::temp_directory_path() / "ferrodnn-emulator-XXXXXX";
  return mkdtemp(pattern.data());
}

}  // namespace emulator
