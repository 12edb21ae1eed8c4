// Exercises the cache of share-conv-plans, which needs neither ORT nor cuDNN.
#include <atomic>
#include <cassert>
#include <thread>
#include <vector>

#include "conv_plan_cache.h"

using onnxruntime::cuda::ConvPlanKey;
using Longs = std::vector<int64_t>;

static std::atomic<int> alive;

struct Plan {
  explicit Plan(int id) : id(id) { ++alive; }
  ~Plan() { --alive; }
  int id;
};
using Cache = onnxruntime::cuda::ConvPlanCache<Plan>;

static ConvPlanKey Key(int id) { return ConvPlanKey().Add(id); }

int main() {
  assert(ConvPlanKey().AddAll(Longs{1, 2}).AddAll(Longs{3}).Bytes() !=
         ConvPlanKey().AddAll(Longs{1}).AddAll(Longs{2, 3}).Bytes());

  int session, other_session;
  auto cache = Cache::Of(&session, 2);
  assert(cache == Cache::Of(&session, 2) && cache != Cache::Of(&other_session, 2));
  assert(!Cache::Of(&other_session, 0)->Enabled());

  for (int id : {1, 2}) cache->Insert(Key(id), std::make_shared<Plan>(id));
  auto in_use = cache->Find(Key(2));
  assert(cache->Find(Key(1))->id == 1);
  cache->Insert(Key(3), std::make_shared<Plan>(3));
  assert(!cache->Find(Key(2)) && cache->Find(Key(1)) && "the least recently used goes");
  assert(in_use->id == 2 && alive == 3 && "eviction frees nothing that is in use");
  in_use.reset();

  std::vector<std::thread> threads;
  for (int thread = 0; thread < 8; ++thread) {
    threads.emplace_back([&, thread] {
      for (int step = 0; step < 5000; ++step) {
        const int id = (step + thread) % 5;
        if (auto plan = Cache::Of(&session, 2)->Find(Key(id))) assert(plan->id == id);
        else cache->Insert(Key(id), std::make_shared<Plan>(id));
      }
    });
  }
  for (auto& thread : threads) thread.join();
  assert(alive == 2 && "it is bounded");
  cache.reset();
  assert(alive == 0 && "plans end with their session");
}
