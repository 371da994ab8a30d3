// Runs a CPU bundle with no Python. Each input is SHAPE:VALUES, and each output is printed as a line.
//
//   ./run_bundle BUNDLE 1,4:0,713,16,2 1:4
//
// docs/deployment.md shows how to compile it. Of a bundle with levels it runs the best that the CPU
// has. Unlike loader.py it checks no checksums, no reference and no other bundle's CPU features.
#include <fcntl.h>
#include <sys/mman.h>
#include <tvm/ffi/container/array.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/extra/json.h>
#include <tvm/ffi/extra/module.h>
#include <tvm/ffi/function.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <iterator>
#include <optional>
#include <set>
#include <sstream>
#include <stdexcept>
#include <vector>

namespace ffi = tvm::ffi;
namespace json = tvm::ffi::json;

std::string_view Map(const std::filesystem::path& path) {
  const size_t size = std::filesystem::file_size(path);
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, open(path.c_str(), O_RDONLY), 0);
  if (data == MAP_FAILED) throw std::runtime_error("cannot map " + path.string());
  return {static_cast<const char*>(data), size};
}

json::Object Parse(std::string_view text) { return json::Parse(std::string(text)).cast<json::Object>(); }

// The memory must be aligned to 64 bytes, and outlive the tensor.
ffi::Tensor View(const void* data, std::vector<int64_t> shape, const std::string& dtype) {
  struct Borrowed {
    const void* data;
    void AllocData(DLTensor* tensor) { tensor->data = const_cast<void*>(data); }
    void FreeData(DLTensor*) {}
  };
  return ffi::Tensor::FromNDAlloc(Borrowed{data}, ffi::Shape(shape), ffi::StringToDLDataType(dtype), {kDLCPU, 0});
}

// The functions take the arrays of weights.safetensors in the order of its header.
ffi::Array<ffi::Any> Weights(std::string_view file) {
  const uint64_t header = *reinterpret_cast<const uint64_t*>(file.data());
  ffi::Array<ffi::Any> weights;
  for (const auto& [name, value] : Parse(file.substr(8, header))) {
    const auto entry = value.cast<json::Object>();
    const auto first = [&](const char* key) { return entry.at(key).cast<json::Array>()[0].cast<int64_t>(); };
    const auto code = entry.at("dtype").cast<std::string>();
    const std::string kind = code[0] == 'F' ? "float" : code[0] == 'I' ? "int" : "uint";
    const char* data = file.data() + 8 + header + first("data_offsets");
    weights.push_back(View(data, {first("shape")}, code == "BOOL" ? "bool" : kind + code.substr(1)));
  }
  return weights;
}

// Linux's names for what this CPU can do.
std::set<std::string> CpuFlags() {
  std::ifstream file("/proc/cpuinfo");
  std::string line;
  while (std::getline(file, line) && line.rfind("flags", 0) != 0) {}
  std::istringstream words(line);
  return {std::istream_iterator<std::string>(words), {}};
}

// The highest level that this CPU has and CONVERTKIT_CPU_LEVEL allows. The lowest is always allowed.
json::Object ChooseLevel(const json::Array& levels) {
  const std::vector<std::string> names = {"avx2", "avx-vnni", "avx512", "avx512-vnni", "avx512-bf16"};
  const auto rank = [&](const std::string& name) { return std::find(names.begin(), names.end(), name); };
  const char* setting = std::getenv("CONVERTKIT_CPU_LEVEL");
  const std::string cap = setting ? setting : "";
  if (!cap.empty() && rank(cap) == names.end()) throw std::runtime_error("unknown CONVERTKIT_CPU_LEVEL " + cap);

  const std::set<std::string> flags = CpuFlags();
  std::optional<json::Object> best;
  for (const auto& entry : levels) {
    const auto level = entry.cast<json::Object>();
    bool runs = !best || rank(level.at("name").cast<std::string>()) <= rank(cap);
    for (const auto& flag : level.at("cpu_features").cast<json::Array>()) runs &= flags.count(flag.cast<std::string>());
    if (runs) best = level;
  }
  if (!best) throw std::runtime_error("this CPU is below the bundle's lowest level");
  return *best;
}

template <class T>
std::vector<T> Numbers(const std::string& text) {
  std::vector<T> numbers;
  std::istringstream items(text);
  for (std::string item; std::getline(items, item, ',');) numbers.push_back(static_cast<T>(std::stod(item)));
  return numbers;
}

template <class T>
ffi::Tensor Input(const std::string& text, const std::string& dtype) {
  const auto values = Numbers<T>(text.substr(text.find(':') + 1));
  T* data = static_cast<T*>(std::aligned_alloc(64, (values.size() * sizeof(T) / 64 + 1) * 64));
  std::copy(values.begin(), values.end(), data);
  ffi::Tensor tensor = View(data, Numbers<int64_t>(text.substr(0, text.find(':'))), dtype);
  if (static_cast<size_t>(tensor.numel()) != values.size()) throw std::runtime_error("wrong count in " + text);
  return tensor;
}

int main(int argc, char** argv) try {
  if (argc < 2) throw std::runtime_error("usage: run_bundle BUNDLE SHAPE:VALUES...");
  const std::filesystem::path bundle = std::filesystem::absolute(argv[1]);
  const json::Object manifest = Parse(Map(bundle / "manifest.json"));
  // The bundle's format may move on. This key changes only when the way to call the code does.
  if (manifest.count("calling_convention") && manifest.at("calling_convention").cast<int>() != 1)
    throw std::runtime_error("unknown calling convention; take run_bundle.cc from the bundle's release");
  if (manifest.count("generation")) throw std::runtime_error("a bundle with the generate head needs Python");
  if (manifest.at("target").cast<json::Object>().at("device").cast<std::string>() != "cpu")
    throw std::runtime_error("the bundle is not for a CPU");

  std::vector<ffi::Any> arguments;
  for (const auto& spec : manifest.at("inputs").cast<json::Array>()) {
    const auto dtype = spec.cast<json::Object>().at("dtype").cast<std::string>();
    if (argc <= 2 + static_cast<int>(arguments.size())) throw std::runtime_error("an input is missing");
    const std::string text = argv[2 + arguments.size()];
    arguments.push_back(dtype == "int32" ? Input<int32_t>(text, dtype) : Input<float>(text, "float32"));
  }
  ffi::Array<ffi::Any> weights = Weights(Map(bundle / "weights.safetensors"));
  std::string code = "model.so";
  if (manifest.count("levels")) {
    const json::Object level = ChooseLevel(manifest.at("levels").cast<json::Array>());
    ffi::Array<ffi::Any> its_weights;
    for (const auto& place : level.at("weights").cast<json::Array>()) its_weights.push_back(weights[place.cast<int64_t>()]);
    weights = its_weights;
    code = level.at("library").cast<std::string>();
  }
  arguments.push_back(weights);

  const ffi::Module library = ffi::Module::LoadFromFile((bundle / code).string());
  const auto machine = library->GetFunction("vm_load_executable").value()().cast<ffi::Module>();
  machine->GetFunction("vm_initialization").value()(static_cast<int>(kDLCPU), 0, /*pooled memory*/ 2);
  const std::vector<ffi::AnyView> views(arguments.begin(), arguments.end());
  ffi::Any results;
  machine->GetFunction("main").value().CallPacked(views.data(), views.size(), &results);

  std::cout.precision(9);
  for (const ffi::Tensor& output : results.cast<ffi::Array<ffi::Tensor>>()) {
    if (output.dtype().code != kDLFloat || output.dtype().bits != 32) continue;
    for (int64_t n = 0; n < output.numel(); ++n) std::cout << static_cast<float*>(output.data_ptr())[n] << ' ';
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 2;
}
