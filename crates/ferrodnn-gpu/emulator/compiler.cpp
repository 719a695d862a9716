// "Compiling" builds a shared object with g++, in which a misaligned access traps. NVIDIA's instructions come from the two
// ptx.cuh beside this file, and AMD's from amd_builtins.h. The build defines EMULATOR_DIRECTORY and EMULATOR_LIBRARY.
#include "host.h"

namespace emulator {
namespace {

struct Program {
  std::filesystem::path directory;
  std::string output;
};

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

// The macros that AMD's compiler defines for a card such as gfx942.
std::string card_options(const std::string& option) {
  const std::string card = option.substr(option.find('=') + 1), generation = card.substr(3, card.size() - 5);
  return EITHER("", "-D__HIP__ -D__" + card + "__ -D__GFX" + generation + "__ -include amd_builtins.h ");
}

}  // namespace

extern "C" {

int EITHER(nvrtcCreateProgram, hiprtcCreateProgram)(Program** program, const char* text, const char* name, int count, const char** headers,
                       const char** names) {
  *program = new Program{temporary_directory()};
  for (int i = 0; i < count; i++) {
    std::filesystem::path path = (*program)->directory / names[i];
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << headers[i];
  }
  std::ofstream((*program)->directory / "main.cpp")
      << text << "\ntemplate <class P> P parameter_of(void (*)(P));\nusing Given = decltype(parameter_of(" << name << "));\n"
      << "extern \"C\" void emulate(const void* p) { " << name << "(*static_cast<const Given*>(p)); }\n"
      << "extern \"C\" const unsigned parameter_bytes = sizeof(Given);\n";
  return SUCCESS;
}

int EITHER(nvrtcVersion, hiprtcVersion)(int*, int*) { return 0; }

int EITHER(nvrtcCompileProgram, hiprtcCompileProgram)(Program* program, int, const char** options) {
  std::string command = "cd '" + program->directory.string() +
                        "' && rm */ptx.cuh && env -u LD_PRELOAD g++ -std=c++20 -Og -w -shared -fPIC "
                        "-fno-strict-aliasing -fno-gnu-unique -fsanitize=alignment -fsanitize-undefined-trap-on-error "
                        "-I '" EMULATOR_DIRECTORY "' -I . -include builtins.h " +
                        card_options(options[0]) + "main.cpp '" EMULATOR_LIBRARY "' -o kernel.so 2> log";
  bool built = system(command.c_str()) == 0;
  program->output = read_file(program->directory / (built ? "kernel.so" : "log"));
  // A module is loaded from a bare pointer, so it starts with its length.
  if (built) program->output = std::to_string(program->output.size()) + ' ' + program->output;
  return built ? SUCCESS : COMPILATION_FAILED;
}

static int output_size(Program* program, size_t* size) { return *size = program->output.size() + 1, SUCCESS; }
static int output(Program* program, char* to) {
  return memcpy(to, program->output.c_str(), program->output.size() + 1), SUCCESS;
}

int EITHER(nvrtcGetCUBINSize, hiprtcGetCodeSize)(Program* program, size_t* size) { return output_size(program, size); }
int EITHER(nvrtcGetCUBIN, hiprtcGetCode)(Program* program, char* to) { return output(program, to); }
int EITHER(nvrtcGetProgramLogSize, hiprtcGetProgramLogSize)(Program* program, size_t* size) {
  return output_size(program, size);
}
int EITHER(nvrtcGetProgramLog, hiprtcGetProgramLog)(Program* program, char* to) { return output(program, to); }
int EITHER(nvrtcDestroyProgram, hiprtcDestroyProgram)(Program** program) {
  return std::filesystem::remove_all((*program)->directory), delete *program, SUCCESS;
}

}  // extern "C"
}  // namespace emulator
