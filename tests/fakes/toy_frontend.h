// As much of the cuDNN frontend, and of CUDA, as the probe calls. It compiles in a moment, and tests only the plumbing.
// The variable TOY_ATTENTION says how attention misbehaves.
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#define CONVOLUTION_QUERIES 1
#define ATTENTION_QUERIES 2

struct cudaDeviceProp { char before[360]; int major, minor; char after[700]; };
typedef void* cudnnHandle_t;
enum { cudaSuccess, CUDNN_STATUS_SUCCESS = 0 };
extern "C" int cudaGetDeviceProperties(cudaDeviceProp*, int);
extern "C" int cudnnCreate(cudnnHandle_t*);
extern "C" int cudnnBackendCreateDescriptor(int, void**);

#define SETTER(name, type) auto& name(type) { return *this; }

namespace cudnn_frontend {
enum class DataType_t { FLOAT, HALF };
enum class HeurMode_t { A };

struct error_t {
  const char* message = nullptr;
  bool is_bad() { return message; }
  const char* get_message() { return message; }
};

namespace graph {
using Dims = std::vector<int64_t>;

struct Attributes {
  SETTER(set_name, const char*) SETTER(set_uid, int64_t) SETTER(set_dim, Dims) SETTER(set_stride, Dims)
  SETTER(set_padding, Dims) SETTER(set_dilation, Dims) SETTER(set_output, bool)
  SETTER(set_attn_scale, float) SETTER(set_generate_stats, bool)
};
using Tensor_attributes = Attributes;
using Conv_fprop_attributes = Attributes;
using SDPA_attributes = Attributes;

struct Graph {
  enum { PLAN = 5, CONVOLUTION = 10, ATTENTION = 41 };
  Attributes any;
  int sm_version = 0;

  void set_sm_version(int version) { sm_version = version; }
  SETTER(set_io_data_type, DataType_t) SETTER(set_intermediate_data_type, DataType_t)
  SETTER(set_compute_data_type, DataType_t)
  Attributes* tensor(Attributes) { return &any; }
  Attributes* conv_fprop(Attributes*, Attributes*, Attributes) { return &any; }
  std::pair<Attributes*, Attributes*> sdpa(Attributes*, Attributes*, Attributes*, Attributes) { return {&any, &any}; }
  error_t validate() { return {}; }
  error_t build_operation_graph(cudnnHandle_t) { return {}; }
  error_t create_execution_plans(std::initializer_list<HeurMode_t>) { return {}; }
  error_t check_support(cudnnHandle_t) { return {}; }
  error_t build_plans(cudnnHandle_t) { return plan(CONVOLUTION, CONVOLUTION_QUERIES); }

  error_t build(cudnnHandle_t, std::initializer_list<HeurMode_t>) {
    static bool remembered;
    if (is("refused")) return {"No engine fits"};
    if (is("skipped")) return {};
    if (is("crashing")) _Exit(1);
    if (is("remembering") && !sm_version && std::exchange(remembered, true)) return plan(ATTENTION, 0);
    return plan(ATTENTION, ATTENTION_QUERIES);
  }

  static bool is(const char* how) { return getenv("TOY_ATTENTION") && !strcmp(getenv("TOY_ATTENTION"), how); }

  error_t plan(int operation, int queries) {
    cudaDeviceProp properties;
    void* descriptor;
    for (int i = 0; i < queries && !sm_version; i++) cudaGetDeviceProperties(&properties, 0);
    cudnnBackendCreateDescriptor(operation, &descriptor);
    cudnnBackendCreateDescriptor(PLAN, &descriptor);
    return {};
  }
};
}  // namespace graph
}  // namespace cudnn_frontend
