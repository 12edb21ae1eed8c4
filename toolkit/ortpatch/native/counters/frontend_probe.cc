// Builds graphs with the calls that ORT makes, in its order: those of Conv, and with WITH_ATTENTION defined, those of
// cudnn_flash_attention too.

// CUDA 13 gave this function a fourth parameter, so frontends that were written for CUDA 12 alone, such as 1.9, would
// not compile. They call it only to update a CUDA graph, which the probe never does.
#if CUDART_VERSION >= 13000
inline cudaError_t cudaGraphNodeGetDependentNodes(cudaGraphNode_t, cudaGraphNode_t*, size_t*) {
  return cudaErrorNotSupported;
}
#endif

#include <cudnn_frontend.h>

#include <cstdio>
#include <stdexcept>

namespace fe = cudnn_frontend;

namespace {

void Check(fe::error_t status) {
  if (status.is_bad()) throw std::runtime_error(status.get_message());
}

// Frontends older than set_sm_version take the second overload.
template <typename Graph>
auto SetSmVersion(Graph& graph, int version, int) -> decltype(void(graph.set_sm_version(version))) {
  graph.set_sm_version(version);
}
template <typename Graph>
void SetSmVersion(Graph&, int, long) {}

void BuildConvolution(cudnnHandle_t handle, int64_t length, int sm_version) {
  fe::graph::Graph graph;
  if (sm_version) SetSmVersion(graph, sm_version, 0);
  graph.set_io_data_type(fe::DataType_t::FLOAT)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  const std::vector<int64_t> dims{1, 256, length, 1}, strides{256 * length, length, 1, 1};
  auto x = graph.tensor(fe::graph::Tensor_attributes().set_name("x").set_dim(dims).set_stride(strides));
  auto w = graph.tensor(
      fe::graph::Tensor_attributes().set_name("w").set_dim({256, 256, 3, 1}).set_stride({768, 3, 1, 1}));
  auto options = fe::graph::Conv_fprop_attributes().set_padding({1, 0}).set_stride({1, 1}).set_dilation({1, 1});
  graph.conv_fprop(x, w, options)->set_dim(dims).set_stride(strides).set_output(true);
  Check(graph.validate());
  Check(graph.build_operation_graph(handle));
  Check(graph.create_execution_plans({fe::HeurMode_t::A}));
  Check(graph.check_support(handle));
  Check(graph.build_plans(handle));
}

#ifdef WITH_ATTENTION
// ORT calls set_generate_stats, and called set_is_inference while its pin lacked that.
template <typename Options>
auto SetInference(Options& options, int) -> decltype(void(options.set_generate_stats(false))) {
  options.set_generate_stats(false);
}
template <typename Options>
void SetInference(Options& options, long) {
  options.set_is_inference(true);
}

// Self-attention in fp16, with no mask and no bias.
void BuildAttention(cudnnHandle_t handle, int64_t length, int sm_version) {
  fe::graph::Graph graph;
  if (sm_version) SetSmVersion(graph, sm_version, 0);
  graph.set_io_data_type(fe::DataType_t::HALF)
      .set_intermediate_data_type(fe::DataType_t::FLOAT)
      .set_compute_data_type(fe::DataType_t::FLOAT);
  // cuDNN takes the dimensions as batch, heads, length and head size. In ORT's memory, length comes before heads.
  const int64_t heads = 12, head_size = 64, hidden = heads * head_size;
  const std::vector<int64_t> dims{1, heads, length, head_size}, strides{length * hidden, head_size, hidden, 1};
  auto input = [&](const char* name, int64_t uid) {
    return graph.tensor(fe::graph::Tensor_attributes().set_name(name).set_uid(uid).set_dim(dims).set_stride(strides));
  };
  auto q = input("Q", 1), k = input("K", 2), v = input("V", 3);
  auto options = fe::graph::SDPA_attributes().set_name("SDPA").set_attn_scale(0.125f);
  SetInference(options, 0);
  auto [output, statistics] = graph.sdpa(q, k, v, options);
  output->set_output(true).set_dim(dims).set_stride(strides).set_uid(4);
  Check(graph.build(handle, {fe::HeurMode_t::A}));  // Conv takes these steps one by one, and attention does not.
}
#endif

cudnnHandle_t handle;
int device_sm_version;

int Try(void (*build)(cudnnHandle_t, int64_t, int), char* error, size_t size, int length, int set_sm_version) {
  try {
    build(handle, length, set_sm_version ? device_sm_version : 0);
    return 0;
  } catch (const std::exception& failure) {
    return std::snprintf(error, size, "%s.", failure.what());
  }
}

}  // namespace

// Each returns 0, or writes its reason to `error`.
extern "C" __attribute__((visibility("default"))) int probe_start(char* error, size_t size) {
  cudaDeviceProp properties;
  if (cudaGetDeviceProperties(&properties, 0) != cudaSuccess || cudnnCreate(&handle) != CUDNN_STATUS_SUCCESS)
    return std::snprintf(error, size, "CUDA or cuDNN did not start");
  device_sm_version = properties.major * 10 + properties.minor;
  return 0;
}

extern "C" __attribute__((visibility("default"))) int probe_graph(char* error, size_t size, int length,
                                                                  int set_sm_version) {
  return Try(BuildConvolution, error, size, length, set_sm_version);
}

#ifdef WITH_ATTENTION
extern "C" __attribute__((visibility("default"))) int probe_attention(char* error, size_t size, int length,
                                                                      int set_sm_version) {
  return Try(BuildAttention, error, size, length, set_sm_version);
}
#endif
