// A probe that builds each graph twice, as stock ORT does and with lazy-heuristics, and compares the plans.
#include <cstdio>
#include <string>

#include "lazy_heuristics.h"

namespace fe = cudnn_frontend;
using Dims = std::vector<int64_t>;

static cudnnHandle_t handle;

static Dims Strides(const Dims& d, bool nhwc) {
  if (nhwc) return {d[1] * d[2] * d[3], 1, d[1] * d[3], d[1]};
  return {d[1] * d[2] * d[3], d[2] * d[3], d[3], 1};
}

// The bits of `variant` choose the problem. Returns the plan's engine, knobs and workspace.
static std::string Choose(int variant, bool lazy) {
  const bool tf32 = variant & 1, half = variant & 2, nhwc = variant & 4, transposed = variant & 8;
  const int64_t kernel = variant & 16 ? 3 : 1, height = variant & 32 ? 16 : 1, group = variant % 3 ? 1 : 128;
  const fe::HeurMode_t modes[] = {fe::HeurMode_t::A, fe::HeurMode_t::A, fe::HeurMode_t::A, fe::HeurMode_t::B,
                                  fe::HeurMode_t::FALLBACK};
  const auto mode = modes[variant % 5];
  const auto type = half ? fe::DataType_t::HALF : fe::DataType_t::FLOAT;
  const Dims image{1, 128, height, variant}, filter{128, 128 / group, 1, kernel}, padding{0, kernel / 2};

  fe::graph::Graph graph;
  graph.set_io_data_type(type).set_intermediate_data_type(type).set_compute_data_type(fe::DataType_t::FLOAT);
  auto x = graph.tensor(fe::graph::Tensor_attributes().set_dim(image).set_stride(Strides(image, nhwc)));
  auto w = graph.tensor(fe::graph::Tensor_attributes().set_dim(filter).set_stride(Strides(filter, nhwc)));
  auto forward = fe::graph::Conv_fprop_attributes().set_padding(padding).set_stride({1, 1}).set_dilation({1, 1});
  auto backward = fe::graph::Conv_dgrad_attributes().set_padding(padding).set_stride({1, 1}).set_dilation({1, 1});
  auto y = transposed ? graph.conv_dgrad(x, w, backward) : graph.conv_fprop(x, w, forward);
  y->set_dim(image).set_stride(Strides(image, nhwc)).set_output(true);
  if (graph.validate().is_bad() || graph.build_operation_graph(handle).is_bad()) return "invalid";
  auto created = lazy ? onnxruntime::cuda::LazyHeuristics::CreateExecutionPlans(graph, mode, tf32)
                      : graph.create_execution_plans({mode});
  if (created.is_bad()) return "no engine configs";
  if (!tf32) graph.deselect_numeric_notes({fe::NumericalNote_t::TENSOR_CORE});
  if (graph.check_support(handle).is_bad() || graph.build_plans(handle).is_bad()) return "no plan";
  std::string name;
  if (graph.get_plan_name(name).is_bad()) return "unnamed";
  return name + " with workspace " + std::to_string(graph.get_workspace_size());
}

extern "C" __attribute__((visibility("default"))) int probe_start(char*, size_t) { return cudnnCreate(&handle); }

extern "C" __attribute__((visibility("default"))) int probe_graph(char* error, size_t size, int variant, int) {
  const std::string stock = Choose(variant, false), lazy = Choose(variant, true);
  if (stock == lazy && stock != "invalid" && stock != "unnamed") return 0;
  return std::snprintf(error, size, "variant %d: stock chose %s, lazy %s", variant, stock.c_str(), lazy.c_str());
}
