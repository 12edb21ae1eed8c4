"""Watches a program from inside, writes down what its models ask of cuDNN, and replays that.

1. `watching` starts the program with the `agent` in it, which sends each model and each run's inputs.
2. `recorder` has each model copied by `preparing`, which applies `instrumentation` and then `pruning`.
3. `shape_tracer` runs that copy on each run's inputs, to learn the shapes inside the model.
4. `draft` collects those traces into a recording, whose format is in `schema`.
5. `replay` and `benchmark_cases` later turn a recording into work for `bench`."""
