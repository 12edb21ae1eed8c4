/* Tells attention's queries and plans from the rest, by the order of a thread's calls. The frontend queries both before
 * and after it describes a graph, so we do not yet know whose a query is when it is made. It is counted as waiting, and
 * is assigned when the thread next creates a plan. */

/* From cudnn_graph.h. Attention is one operation from cuDNN 9.13.1 on, and is made of matrix products before that. */
enum {
  HEURISTIC_DESCRIPTOR = 4, PLAN_DESCRIPTOR = 5, FORWARD_CONVOLUTION = 10, BACKWARD_CONVOLUTION = 12,
  VARIANT_PACK = 16, MATRIX_PRODUCT = 19, ATTENTION = 41,
};

static __thread struct {
  uint64_t waiting_queries;
  int is_attention;
} graph;

static void note_query(void) { graph.waiting_queries++; }

/* ORT sets the device as a run starts, and other operators launch kernels. A query that came before either was not made
 * for the next graph. */
static void note_other_work(void) { graph.waiting_queries = 0; }

/* Returns how many queries this descriptor shows to have been attention's. */
static uint64_t note_descriptor(int type) {
  if (type == MATRIX_PRODUCT || type == ATTENTION) graph.is_attention = 1;
  if (type == FORWARD_CONVOLUTION || type == BACKWARD_CONVOLUTION || type == VARIANT_PACK) graph.is_attention = 0;
  if (type != PLAN_DESCRIPTOR) return 0;
  uint64_t queries = graph.is_attention ? graph.waiting_queries : 0;
  graph.waiting_queries = 0;
  return queries;
}
