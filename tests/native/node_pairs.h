/* Builds and runs each node twice, as the oracle says and through the library, and compares. */
#include "judge.h"

static void *common_handle;

typedef struct node node_pair[2];
#define ON_BOTH(pair) for (int turn = 0; turn < 2 && (node = &pair[side = turn]); turn++)

static void drop(node_pair pair) { ON_BOTH(pair) destroy_from(0), node->plan = NULL; }
static void build_unchecked(node_pair pair, struct handle *handle, struct request request, int short_of_memory) {
  drop(pair);
  ON_BOTH(pair) {
    *node = (struct node){request, .device = handle->device};
    int is_judge = side == ORACLE && fastest && is_understood(request); /* Its rule knows no lack of memory. */
    last_error = OK, out_of_memory_for = is_judge ? -1 : short_of_memory, current_device = handle->device;
    node->outcome.stage = make_plan(handle, is_judge ? choose_by_the_rule : choose_as_ort);
    node->outcome.explained = !node->plan && last_error;
  }
  out_of_memory_for = -1;
}
/* Whatever the judge says: `fastest` finds a plan where stock does, and relaxes numerics, or uses tensor cores against the
 * filter, only where stock does. */
static void check_as_exact_as_stock(const struct node *ours, struct handle *handle) {
  struct node stock = {ours->request};
  int relaxed = RELAXED_NUMERICS | (ours->request.without_tensor_cores ? TENSOR_CORES : 0);
  node = &stock, side = STOCK;
  if (make_plan(handle, choose_as_ort) == READY) {
    CHECK(ours->plan);
    CHECK(stock.outcome.is_fused != ours->outcome.is_fused || !(ours->outcome.notes & ~stock.outcome.notes & relaxed));
  }
  destroy_from(0);
}
static int build(node_pair pair, struct handle *handle, struct request request) {
  build_unchecked(pair, handle, request, -1);
  CHECK(!memcmp(&pair[ORACLE].outcome, &pair[LIBRARY].outcome, sizeof(struct outcome)));
  if (fastest) check_as_exact_as_stock(&pair[LIBRARY], handle);
  return !!pair[ORACLE].plan;
}
static int clear_is_immediate(void *address, size_t bytes) {
  cleared = (struct clear){0};
  CHECK(!library.clear(address, 0, bytes));
  return cleared.count == 1 && cleared.address == address && cleared.bytes == bytes && !cleared.stream;
}
static void run(node_pair pair, struct handle *handle) {
  if (!pair[ORACLE].plan || pair[ORACLE].device != handle->device) return;
  __typeof__(executed) seen[2];
  int fused = pair->outcome.is_fused;
  ON_BOTH(pair) {
    cleared = (struct clear){0};
    if (fused) CHECK(!api.clear(output, 0, 4 * node->request.size));
    void *pack = create(PACK), *arguments[] = {input, output, output};
    CHECK(!api.set(pack, PACK_POINTERS, POINTER, 2 + fused, arguments) && !api.finalize(pack));
    CHECK(!api.execute(handle, node->plan, pack));
    destroy_from(node->owned_count - 1);
    seen[side] = executed;
    CHECK(cleared.count == fused && executed.cleared.count == fused);
    CHECK(!fused || (cleared.address == output && cleared.bytes == 4 * node->request.size));
  }
  CHECK(seen[ORACLE].content == seen[LIBRARY].content && seen[ORACLE].config == seen[LIBRARY].config);
}
static void *open_handle(int maker, int device) {
  void *handle;
  current_device = device;
  return CHECK(!sides[maker].open(&handle)), handle;
}
static struct request buildable(int form, void *handle) {
  struct request request = {form, 1, .mode = MODE_B};
  node_pair pair = {0};
  while (!build(pair, handle, request) || pair->outcome.is_fused != (form == FUSED)) request.size++;
  return run(pair, handle), drop(pair), request;
}
