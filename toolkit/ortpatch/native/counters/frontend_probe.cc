// Builds convolution graphs with the calls that ORT's Conv makes, in its order.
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

void BuildGraph(cudnnHandle_t handle, int64_t length, int sm_version) {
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

cudnnHandle_t handle;
int device_sm_version;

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
  try {
    BuildGraph(handle, length, set_sm_version ? device_sm_version : 0);
    return 0;
  } catch (const std::exception& failure) {
    return std::snprintf(error, size, "%s.", failure.what());
  }
}
